"""The command line, and the worker processes."""

import argparse
import collections
import difflib
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from experiments.harness.report import FAILED, Row
from experiments.harness.scripts import Outcome, Script, find_scripts, run_script
from experiments.harness.table import format_outcome, write_numbers


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m experiments", description="Reproduce the lectures' results.")
    parser.add_argument("names", nargs="*", help="the scripts to run (default: all)")
    parser.add_argument("--quick", action="store_true", help="simulate less, and leave out the slow scripts not named")
    parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR", help="default: results")
    parser.add_argument("--workers", type=int, default=2, metavar="N", help="processes (default: 2)")
    parser.add_argument("--list", action="store_true", help="list the scripts and stop")
    return parser


def _choose(parser: argparse.ArgumentParser, options: argparse.Namespace, scripts: list[Script]) -> list[Script]:
    known, names = [script.name for script in scripts], [Path(name).stem for name in options.names]
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name, known)
            parser.error(
                f"there is no script {name!r}; {'did you mean ' + ' or '.join(near) + '?' if near else 'see --list'}"
            )
    if names:
        return [script for script in scripts if script.name in names]
    return [script for script in scripts if not (script.slow and options.quick)]


def _run_group(scripts: list[Script], out: Path, quick: bool) -> list[Outcome]:
    outcomes = []
    for script in scripts:
        outcomes.append(run_script(script, out, quick))
        write_numbers(outcomes[-1], out)
        print(format_outcome(outcomes[-1]), flush=True)
    return outcomes


def _run_all(scripts: list[Script], out: Path, quick: bool, workers: int) -> Iterator[Outcome]:
    groups = collections.defaultdict(list)
    for script in scripts:
        groups[script.group].append(script)
    # The dearest groups go first, so that the workers end together.
    ordered = sorted(groups.values(), key=lambda group: sum(10 if script.slow else 1 for script in group), reverse=True)
    if min(workers, len(ordered)) <= 1:
        for group in ordered:
            yield from _run_group(group, out, quick)
        return
    # JAX's threads do not survive a fork.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        jobs = {pool.submit(_run_group, group, out, quick): group for group in ordered}
        try:
            for job in as_completed(jobs):
                try:
                    yield from job.result()
                except BrokenProcessPool:
                    lost = Row("a worker process died", verdict=FAILED)
                    print(f"A worker process died, perhaps for want of memory: {jobs[job][0].group} is incomplete.")
                    yield from (Outcome(script, [lost], 0.0) for script in jobs[job])
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def main(arguments: list[str] | None = None) -> int:
    """Run the scripts. The exit status is 1 if one of them failed, and 2 for bad arguments."""
    parser, start = _parser(), time.monotonic()
    options = parser.parse_intermixed_args(arguments)
    if options.workers < 1:
        parser.error(f"--workers must be at least 1, got {options.workers}")
    scripts = find_scripts()
    chosen = _choose(parser, options, scripts)
    if options.list:
        for script in chosen:
            print(f"{script.name:<24}{'slow' if script.slow else '':<6}{script.title}")
        return 0
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=options.out).close()
    except OSError as error:
        parser.error(f"cannot write into {options.out}: {error.strerror}")

    outcomes = list(_run_all(chosen, options.out, options.quick, options.workers))
    verdicts = collections.Counter(row.verdict for outcome in outcomes for row in outcome.rows)
    if not options.names and (left := [script.name for script in scripts if script not in chosen]):
        print(f"Quick mode left out: {', '.join(left)}.")
    print(
        f"Agree: {verdicts['agrees']}. Differ, for the reason given: {verdicts['differs']}. Failed: {verdicts[FAILED]}."
    )
    if failed := sorted(one.script.name for one in outcomes if any(row.verdict == FAILED for row in one.rows)):
        print(f"{FAILED}: {', '.join(failed)}.")
    seconds = sum(outcome.seconds for outcome in outcomes)
    print(f"Figures and data are in {options.out}, after {time.monotonic() - start:.0f} s ({seconds:.0f} CPU s).")
    return int(bool(failed))

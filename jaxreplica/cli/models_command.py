"""List the presets and their parameters."""

import argparse
import shutil
import textwrap

from jaxreplica.cli.axes import NORMS, flag
from jaxreplica.cli.parsing import check_name
from jaxreplica.models import PARAMETERS, PRESETS


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("preset", nargs="?", help="describe only this one")


def execute(arguments: argparse.Namespace) -> int:
    """Print each preset with the flags that it takes, then what the flags mean."""
    if arguments.preset is not None:
        check_name("preset", arguments.preset, PRESETS)
    presets = {name: preset for name, preset in PRESETS.items() if arguments.preset in (None, name)}
    used = {"alpha"}.union(*(preset.parameters for preset in presets.values()))
    _print_section(
        "Presets",
        {name: [preset.summary, " ".join(map(flag, preset.parameters))] for name, preset in presets.items()},
    )
    print()
    _print_section(
        "Parameters",
        {
            flag(name): [f"{parameter.description.rstrip('.')}; {parameter.range_text}"]
            for name, parameter in PARAMETERS.items()
            if name in used
        },
    )
    if "ridge" in used:
        print(f"\n{textwrap.fill(NORMS, max(shutil.get_terminal_size().columns, 30))}")
    return 0


def _print_section(heading: str, entries: dict[str, list[str]]) -> None:
    margin = max(map(len, entries))
    width = max(shutil.get_terminal_size().columns - margin - 4, 30)
    print(heading)
    for name, paragraphs in entries.items():
        lines = [line for text in paragraphs for line in textwrap.wrap(text, width, break_on_hyphens=False)]
        for number, line in enumerate(lines):
            print(f"  {'' if number else name:{margin}}  {line}")

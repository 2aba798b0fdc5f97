"""argparse, with one-line errors, suggestions and negative values."""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

from jaxreplica.numerics.arguments import unknown_name

_NEGATIVE = re.compile(r"-([\d.]|inf|nan)", re.IGNORECASE)


class Parser(argparse.ArgumentParser):
    """A parser that raises `ValueError` where argparse would print its usage and exit."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:  # pyright: ignore
        words: list[str] = []
        for word in args:
            # argparse takes -1:1:5 for an option unless an equals sign ties it to its flag.
            if words and words[-1].startswith("--") and "=" not in words[-1] and _NEGATIVE.match(word):
                words[-1] += f"={word}"
            else:
                words.append(word)
        # A misspelt flag is reported first: it is the cause of whatever else then seems to be missing.
        if self._subparsers is None:
            for word in words[: words.index("--")] if "--" in words else words:
                if word.startswith("--"):
                    check_name("option", word.partition("=")[0], self._option_string_actions)
        return super().parse_known_args(words, namespace)


def check_name(kind: str, name: str, known: Iterable[str]) -> None:
    """Raise `ValueError`, with the nearest names, if `name` is not among those known."""
    known = list(known)
    if name not in known:
        raise unknown_name(kind, name, known)


def file_path(text: str) -> Path:
    """A path with ~ expanded, which a shell leaves alone in --out=~/r.nc."""
    try:
        return Path(text).expanduser()
    except RuntimeError:
        return Path(text)

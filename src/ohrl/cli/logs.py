"""The commands that help to describe a log before anything is learned from it."""

import sys
from pathlib import Path

import ohrl
from ohrl.cli.output import show
from ohrl.cli.parameters import HERE, Flag, Where


def init(log: Path, /) -> None:
    """Print a starter problem file for a log, with its open questions marked.

    Args:
        log: A file, or a folder of them.
    """
    sys.stdout.buffer.write(ohrl.init(log).encode())  # TOML is UTF-8, whatever the terminal is


def check(
    log: list[Path] | None = None, /, *, problem: str, json: Flag = False, workers: Where = HERE
) -> None:
    """Audit a problem, and any logs against it: what was read, endings, rules and coverage.

    Args:
        log: Files, or folders of them.
        problem: A built-in name or a problem file.
        json: Print the result as JSON.
    """
    show(ohrl.check(log, problem, **vars(workers)), json)

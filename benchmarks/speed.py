"""The headline speeds: default options and public functions, beside the peers."""

from importlib import import_module

from benchmarks.timing import apart, header, row

PARTS = ("tabular", "linear", "solve", "files", "logs")
"""Modules whose `headline(quick)` yields rows of the table."""


def rows_of(part, quick):
    return list(import_module(f"benchmarks.{part}").headline(quick))


def main(quick=False):
    header("job", "ohrl", "peer", "result", "target")
    for part in PARTS:
        for cells in apart(rows_of, part, quick)[0]:
            row(*cells)

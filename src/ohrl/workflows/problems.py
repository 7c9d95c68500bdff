"""Reading a log under a problem that may be given by name."""

from typing import Any

from ohrl.errors import InputError
from ohrl.files import PathLike
from ohrl.logs.log import Log
from ohrl.logs.summary import LogSummary, Wanted
from ohrl.parallel import Workers
from ohrl.problem.file import load_problem as load_problem
from ohrl.problem.problem import Problem


def as_log(log: Any, problem: Problem | PathLike | None = None) -> Log:
    """A log under the problem, read first if need be."""
    if isinstance(log, Log):
        return log if problem is None else log.under(load_problem(problem))
    if problem is None:
        raise InputError("give the problem too; it says what the table's columns mean")
    return read_log(log, problem)


def as_summary(
    log: Any, problem: Problem | PathLike | None, wanted: Wanted, workers: Workers
) -> LogSummary:
    """What is wanted of a log. Long files are read a part at a time, by the workers."""
    if isinstance(log, Log) or problem is None:
        return LogSummary.of(as_log(log, problem), wanted)
    from ohrl.logs.stream import summarise

    return summarise(log, load_problem(problem), wanted, workers)


def read_log(source: Any, problem: Problem | PathLike) -> Log:
    """Read past decisions, as the problem's `[log]` section describes them.

    Args:
        source: A file, a folder, a data frame, NumPy arrays, a Minari dataset, or a list of them.
        problem: A problem, a built-in name or a problem file.
    """
    from ohrl.logs import read

    return read.read_log(source, load_problem(problem))

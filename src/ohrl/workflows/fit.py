"""Fitting a policy to a log, and writing the results."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any

from ohrl.errors import at, notes
from ohrl.evaluation.fingerprint import provenance
from ohrl.files import PathLike
from ohrl.learners.learner import learn, learner_for
from ohrl.logs.counts import Counts
from ohrl.logs.log import Log
from ohrl.logs.summary import SAMPLE_ROWS, LogSummary, Wanted
from ohrl.model.solution import Status
from ohrl.options import Options
from ohrl.parallel import Workers
from ohrl.policy.policy import Policy
from ohrl.problem.problem import Problem
from ohrl.workflows.problems import as_log, as_summary, load_problem
from ohrl.workflows.results import claimed, write_policy
from ohrl.workflows.simplify import default_rule


def fit(
    log: Any,
    problem: Problem | PathLike | None = None,
    *,
    out: PathLike | None = None,
    report: bool = True,
    axes: Sequence[str] | None = None,
    overwrite: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
    **options: Any,
) -> Policy:
    """Learn a policy from a log.

    Args:
        log: A `Log`, or anything that `read_log` reads.
        problem: Default: the log's own.
        out: A folder for `policy.npz`, `policy.csv`, `policy.sql` and `report.html`.
        report: Whether to write the report, with its estimates of the policy's value. Its
            first sentence is then in the result's `fitted["verdict"]`.
        axes: One or two variables over which the report draws the policy.
        overwrite: Replace files of those names even if they were edited, or are not ohrl's.
        jobs: How many local processes read the files, make linear LSPI's sums, and cross-fit.
        scheduler: The address of a Dask scheduler, whose workers do that instead.
        **options: The fields of `Options`.
    """
    settings, workers = (
        Options.of(**options).require_used(),
        Workers(jobs=jobs, scheduler=scheduler),
    )
    problem = as_log(log).problem if problem is None else load_problem(problem)
    check_settings(problem, settings, axes)
    with claimed(None if out is None else Path(out), report, overwrite):
        reported = report and out is not None
        wanted = _wanted(problem, settings, out is not None, reported)
        summary = as_summary(log, problem, wanted, workers)
        if not isinstance(settings.relevance, str):
            from ohrl.learners.ralp.relevance import by_state

            with at("relevance"):
                settings = replace(settings, relevance=by_state(settings.relevance, summary.sample))
        policy = _announced(learn_summary(summary, settings, workers))
        if out is None:
            return policy
        rule = default_rule(policy, summary.sample)
        write_policy(policy, Path(out), rule)
        if not report:
            return policy
        from ohrl.report.logged import log_page
        from ohrl.workflows.check import audit

        if wanted.rows == inf:
            summary = LogSummary.of(summary.sample, replace(wanted, rows=SAMPLE_ROWS))
        audited = audit(summary, select=False).sections()
        page = log_page(policy, summary, settings, workers, audited, axes, rule)
        page.write(Path(out) / "report.html")
        return replace(policy, fitted={**policy.fitted, "verdict": page.headline})


def check_settings(problem: Problem, options: Options, axes: Sequence[str] | None) -> None:
    """Refuse settings that cannot work, before any samples are collected or read."""
    learner_for(options).check(problem)
    if axes is not None:
        from ohrl.report.maps import check_axes

        check_axes(problem.space, axes)


def _wanted(problem: Problem, options: Options, written: bool, reported: bool) -> Wanted:
    """What the learner needs of a long log, and the short rule and the report if written."""
    learner = learner_for(options)
    counted = learner.counts_suffice(problem, SAMPLE_ROWS)
    rows = SAMPLE_ROWS if counted or learner.sample_suffices(problem) else inf
    return Wanted(rows, written or not counted, counted, marks=reported, findings=reported)


def learn_summary(summary: LogSummary, options: Options, workers: Workers | None = None) -> Policy:
    """Learn from a log; of a long one, from its counts if they serve, or else from its sample."""
    sample, counts = summary.sample, summary.counts
    if counts and learner_for(options).counts_suffice(sample.problem, summary.transitions):
        return _learned(counts, options, workers)
    policy = _learned(sample, options, workers, counts)
    if summary.whole:
        return policy
    if counts and policy.fitted["learner"] == "lspi":  # `auto` chose it, and it can use them all
        return _learned(counts, options, workers)
    said = f"the policy was learned from {summary.sampled()}"
    return replace(policy, notes=[said, *policy.notes])


def fitted(log: Log, options: Options, workers: Workers | None = None) -> Policy:
    """Learn, and tell the user what the learner noticed."""
    return _announced(_learned(log, options, workers))


def _learned(
    log: Log | Counts, options: Options, workers: Workers | None, drawn_from: Counts | None = None
) -> Policy:
    """The policy, with its provenance."""
    policy = learn(log, options, workers)
    return replace(policy, fitted={**policy.fitted, **provenance(log, options, drawn_from)})


def _announced(policy: Policy) -> Policy:
    """The policy, once its choice and its notes have been shown."""
    if "choice" in policy.fitted:
        notes.info(policy.fitted["choice"])
    said = list(policy.notes)
    if policy.status != Status.CONVERGED and not any(policy.status in note for note in said):
        said.append(f"learning did not converge ({policy.status})")
    for note in said:
        notes.warning(note)
    return replace(policy, notes=said)

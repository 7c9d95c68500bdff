"""Auditing a problem, and logs against it."""

from dataclasses import dataclass, field
from textwrap import fill
from typing import TYPE_CHECKING

from ohrl.abstraction.guard import Contradiction
from ohrl.abstraction.relevance import find_abstractions
from ohrl.abstraction.suggest import pasteable, suggest
from ohrl.arrays import Bools, Ints
from ohrl.dynamics.factored.fitting import Steps, can_model
from ohrl.dynamics.factored.summary import dynamics_lines
from ohrl.dynamics.stated import check_equations
from ohrl.files import PathLike
from ohrl.learners.trees.suits import suits
from ohrl.logs import audit as audits
from ohrl.logs.audit import Finding, name_rows, shortened
from ohrl.logs.counts import Counts
from ohrl.logs.findings import Examples, Findings
from ohrl.logs.folds import thinned
from ohrl.logs.log import Log
from ohrl.logs.read import ReadReport
from ohrl.logs.summary import LogSummary, Wanted
from ohrl.options import Options
from ohrl.parallel import Workers
from ohrl.problem.labels import Label
from ohrl.problem.problem import Problem
from ohrl.problem.summary import summary
from ohrl.tables.sources import Source
from ohrl.workflows.problems import as_summary, load_problem

_MOST_MODELLED = 20_000

if TYPE_CHECKING:
    from ohrl.abstraction.selection import VariableSelection


@dataclass(frozen=True)
class Check:
    """What an audit found. Without a log, every count is 0."""

    findings: dict[str, list[str]] = field(repr=False)
    """Sentences, under their headings."""
    rows: int = 0
    transitions: int = 0
    episodes: int = 0
    """0 in a log without episodes."""
    terminated: int = 0
    truncated: int = 0
    broken_chains: int = 0
    """Transitions that do not start where the one before, in the same episode, arrived."""
    rule_breaks: int = 0
    """Transitions whose action the rules, the hierarchy or a mask do not allow."""
    contradictions: int = 0
    """Pairs of an action and a variable that is wrongly declared irrelevant to it."""
    suggested: dict[Label, list[str]] = field(default_factory=dict)
    """For an action that seems to depend on fewer variables than are declared, those variables."""
    variables: list[str] = field(default_factory=list)
    """The variables that the log shows to matter; all of them, where none is tested."""

    def sections(self) -> list[tuple[str, list[str]]]:
        """Each heading with its sentences."""
        return list(self.findings.items())

    def __str__(self) -> str:
        return "\n\n".join("\n".join([name, *map(_item, lines)]) for name, lines in self.sections())


def check(
    logs: Source = None,
    problem: Problem | PathLike | None = None,
    *,
    jobs: int = 1,
    scheduler: str | None = None,
) -> Check:
    """Audit a problem, and any logs against it. No policy is learned, and no simulator step taken.

    Args:
        logs: A `Log`, anything that `read_log` reads, or None to audit the problem alone.
        problem: Default: the log's own.
        jobs: How many local processes read the files.
        scheduler: The address of a Dask scheduler, whose workers do that instead.
    """
    absent = logs is None or (isinstance(logs, list | tuple) and not logs)
    if not absent or problem is None:
        workers = Workers(jobs=jobs, scheduler=scheduler)
        return audit(as_summary(logs, problem, Wanted(findings=True), workers))
    problem = load_problem(problem)
    if problem.env is None:
        return Check({"Problem": summary(problem)})
    from ohrl.simulate.simulator import Simulator

    with Simulator(problem) as simulator:
        fits = "The simulator loads, and its spaces fit the problem."
        return Check({"Problem": [*summary(simulator.problem), fits]})


def audit(read: LogSummary, select: bool = True) -> Check:
    """The audit of a log that is already read. `select` tests which variables matter."""
    log, found = read.sample, read.findings or Findings.of(read.sample)
    moves = read.counts or (Counts.of(log) if log.problem.space.discrete else log)
    chains, breaks = audits.broken_chains(log, found), audits.rule_breaks(log, found)
    contradicted, suggested = _abstractions(moves, log)
    pasted = [pasteable(log.problem, suggested).rstrip()] if suggested else []
    selection = _selection(log) if select else None
    findings = {
        "Problem": summary(log.problem),
        "What was read": [*audits.contents(log, read.transitions, found), *_sampled(read)],
        "How episodes end": [*audits.endings(log, found), *chains.sentences],
        "Rules": [*breaks.sentences, *audits.baseline_breaks(moves)],
        "Coverage": audits.coverage(moves, log),
        "Dynamics": _dynamics(log),
        "Variables that matter": selection.sentences() if selection else [],
        "Abstractions": contradicted.sentences + pasted,
    }
    return Check(
        {heading: sentences for heading, sentences in findings.items() if sentences},
        rows=log.reading.tally.totals["rows"]
        if isinstance(log.reading, ReadReport)
        else read.transitions,
        transitions=read.transitions,
        episodes=found.lengths.total(),
        terminated=found.ended,
        truncated=found.cut,
        broken_chains=chains.count,
        rule_breaks=breaks.count,
        contradictions=contradicted.count,
        suggested=suggested,
        variables=list(selection.reasons if selection else log.problem.space.names),
    )


def _sampled(read: LogSummary) -> list[str]:
    """A sentence on the parts of the audit that see only a sample, if any do."""
    parts = (
        "Dynamics and variables"
        if read.counts
        else "Coverage, dynamics, variables and abstractions"
    )
    return [] if read.whole else [f"{parts} are judged on {read.sampled()}."]


def _selection(log: Log) -> "VariableSelection | None":
    """The variables that the trees learner would keep, in a log that it suits."""
    if not suits(log, Options()):
        return None
    from ohrl.abstraction.selection import select_variables

    return select_variables(log)


def _abstractions(counts: Log | Counts, log: Log) -> tuple[Finding, dict[Label, list[str]]]:
    """The declared abstractions that the log contradicts, and further ones that it supports."""
    problem = log.problem
    declared, _, found = find_abstractions(counts)
    distinct = {(c.action, c.variable): c for c in found}.values()
    sentences = [
        f"{c.describe(problem)}. See {name_rows(log, Examples.of(log, _showing(c, log)))}."
        for c in distinct
    ]
    if not found and not declared.declared.all():
        sentences = ["Nothing in the log contradicts what is declared irrelevant."]
    return Finding(len(distinct), shortened(sentences)), suggest(counts)


def _dynamics(log: Log) -> list[str]:
    """The equations and parents that the log contradicts, and lines that state what it shows."""
    if not can_model(log):
        return [f"{objection}." for objection in check_equations(log).objections]
    problem, steps = log.problem, Steps(log)
    said = [f"{objection}." for objection in steps.statements.objections]
    if not said and (problem.dynamics or problem.reward):
        said = ["Nothing in the log contradicts the equations and the parents that are stated."]
    if len(problem.space.observed) == 1 or problem.horizon == 1:
        return said
    steps = steps if len(log) <= _MOST_MODELLED else Steps(thinned(log, _MOST_MODELLED, seed=0))
    return [*said, *filter(None, [dynamics_lines(steps.model())])]


def _irrelevant(log: Log) -> Bools:
    """For each transition and variable, whether the tasks declare it irrelevant there."""
    availability = log.problem.availability(log.states, log.offered())
    relevant = log.problem.hierarchy.relevant(availability.live, availability.allowed)
    return ~relevant[availability.regime[log.source], log.action]


def _showing(contradiction: Contradiction, log: Log) -> Ints:
    """The transitions that show a contradiction, where no task calls its variable relevant."""
    rows = contradiction.transitions(log)
    declared = rows[_irrelevant(log[rows])[:, contradiction.variable]]
    return declared if len(declared) else rows


def _item(sentence: str) -> str:
    if "\n" in sentence:  # lines to copy into a problem file
        return "\n" + sentence
    whole = {"break_long_words": False, "break_on_hyphens": False}
    return fill(sentence, 100, initial_indent="  - ", subsequent_indent="    ", **whole)  # type: ignore[arg-type]

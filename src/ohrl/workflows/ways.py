"""The ways of acting that `evaluate` is given, and what each had to do with the log."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ohrl.arrays import Ints, find
from ohrl.errors import InputError, at, listed, notes
from ohrl.evaluation.candidates import Candidate, Recommendations, Training, chances_in, learn_fold
from ohrl.evaluation.fingerprint import fitted_on, is_of_counts
from ohrl.files import read_text
from ohrl.learners.short_rule.shorten import shorten
from ohrl.logs.fields import expected_columns
from ohrl.logs.log import Log, Transitions
from ohrl.logs.order import row_ids
from ohrl.logs.states import read_rule
from ohrl.logs.stream import SHARD_ROWS
from ohrl.logs.summary import LogSummary, Wanted
from ohrl.options import LEAVES, Options
from ohrl.parallel import Workers
from ohrl.policy.policy import Policy, load_policy
from ohrl.policy.rule import Chooser, Override, Rule, action_chances, from_expression
from ohrl.policy.short_rule import ShortRule
from ohrl.problem.labels import is_unknown
from ohrl.problem.problem import Problem
from ohrl.simulate.simulator import Simulator
from ohrl.tables.shards import shards
from ohrl.tables.sources import SUFFIXES, is_path, names_of, sources
from ohrl.tables.table import Table, read_table
from ohrl.words import plural
from ohrl.workflows.fit import learn_summary
from ohrl.workflows.problems import as_summary
from ohrl.workflows.results import is_as_written

_TOO_MANY_TO_GUESS = 20
"""A table of so many states is unlikely to agree with the learner by chance."""
_MOST_UNLISTED = 0.01
"""The share of a log's rows in which a table may give no action, or a copy of a rule differ."""
_AS_SIMPLIFIED = re.compile(r"CASE\r?\n(  WHEN .*\n|     OR .*\n)+  ELSE .*\nEND")
_MOST_GUESSED_LEAVES = 20


def opened(given: Any) -> Any:
    """The policy in a policy file, the chances in a JSON text, or else what was given."""
    if isinstance(given, str) and given.lstrip().startswith("{"):
        try:
            return json.loads(given)
        except ValueError:
            example = '{"this": 0.9, "that": 0.1}'
            raise InputError(f"{given!r}: write the chances as JSON, such as {example}") from None
    is_file = is_path(given) and not _is_expression(given)
    if is_file and str(given).lower().endswith(".sql"):
        return _rule_in(Path(given))
    return (
        load_policy(given)
        if is_file and (str(given).endswith(".npz") or not is_table(given))
        else given
    )


def _rule_in(path: Path) -> ShortRule | str:
    """The SQL in a file. Beside the policy that it was made from, it keeps that one's history."""
    with at(path):
        sql = read_text(path).strip()
    with suppress(InputError):
        if is_as_written(path) and (policy := load_policy(path.with_suffix(".npz"))):
            return ShortRule.of(policy.problem, sql, leaves=LEAVES, fitted=policy.fitted)
    return sql


def is_table(path: Any) -> bool:
    """Whether a path has the suffix of a table."""
    return str(path).lower().removesuffix(".gz").endswith(SUFFIXES)


def way_of(given: Any, problem: Problem) -> Chooser | Override:
    """The way of acting that a policy, a table, an expression, a function or chances describe."""
    if isinstance(given, Policy | Rule):
        if set(given.problem.space.names) - set(problem.space.names):
            raise InputError(
                f"the policy reads the variables {listed(given.problem.space.names)}, and the "
                f"problem has {listed(problem.space.names)}; give the problem it was fitted for"
            )
        return given
    if _is_listing(given):
        problem, states, action = read_rule(given, problem)
        rule = Rule.listing(problem, states, action)
        if is_path(given):  # only the policy beside its table knows what it was fitted on
            with suppress(InputError):
                if _tabulates(rule, policy := load_policy(Path(given).with_suffix(".npz"))):
                    return policy
        return rule
    if not problem.actions:
        with Simulator(problem) as simulator:
            problem = simulator.problem
    if callable(given):
        return Rule.calling(problem, given)
    if isinstance(given, Mapping):
        return Rule.mixing(problem, given)
    with at(f"{str(given)!r} is no file, so it was read as an expression"):
        return from_expression(problem, str(given))


def candidate_of(
    given: Any, summary: LogSummary, source: Any, refit: Options | None, workers: Workers
) -> Candidate:
    """The way of acting, and what it saw of this log, which was read from `source`."""
    log = summary.sample
    if is_column(given):
        return Candidate(_column(given, log, source))
    try:
        way = way_of(given, log.problem)
    except InputError as error:
        if (named := _named_column(given, log, source, summary.whole, workers)) is None:
            if isinstance(given, str) and given.isidentifier():
                error.args = (f"{error}. To score a column, give the log as a table that has it",)
            raise
        return Candidate(named)
    if isinstance(way, Rule):
        _check_gaps(way, summary.moves.under(way.problem), _is_listing(given))
        if _is_listing(given):
            way = _learned_from(given, way, summary)
        elif isinstance(given, str) and _AS_SIMPLIFIED.fullmatch(given.strip()):
            way = _shortened_from(given.strip(), way, summary)
    learned = isinstance(way, Policy | ShortRule)
    return Candidate(way, _training(way, summary, refit) if learned else None)  # type: ignore[arg-type]


def _is_expression(given: Any) -> bool:
    return is_path(given) and not is_table(given) and not os.path.exists(given)  # noqa: PTH110


def _is_listing(given: Any) -> bool:
    """Whether it is meant as a table of states and actions."""
    chances = isinstance(given, Mapping) and all(np.ndim(x) == 0 for x in given.values())
    return not (chances or callable(given) or isinstance(given, Rule) or _is_expression(given))


def is_column(given: Any) -> bool:
    """Whether it is meant as a recommendation for each row of a log."""
    if isinstance(given, list | tuple):
        return all(np.isscalar(x) or x is None for x in given)
    return len(getattr(given, "shape", ())) == 1 and not getattr(given.dtype, "names", None)


def _column(given: Any, log: Log, source: Any) -> Recommendations:
    """Recommendations with an entry for each row of the log's table, in the table's order."""
    values = pl.Series([None if is_unknown(x) else x for x in given], strict=False)
    with at("the recommendations"):
        action = log.problem.actions.codes(values, "action")
    rows = np.arange(len(log)) if log.row is None else log.row
    if not isinstance(source, Log) and log.row is not None:
        rows = np.concatenate([row_ids(table, i) for i, table in enumerate(_tables(source, log))])
    if len(action) != len(rows) or (np.diff(rows) < 0).any():
        raise InputError(
            f"the {len(action):,} recommendations cannot be matched to the log's rows; give the "
            "log as a table, and one recommendation for each of its rows"
        )
    return Recommendations(log.problem, _aligned(action, rows, log))


def _named_column(
    given: Any, log: Log, source: Any, whole: bool, workers: Workers
) -> Recommendations | None:
    """The recommendations in the column of this name, read as if they were the log's actions."""
    named = isinstance(given, str) and not isinstance(source, Log)
    if not named or not _top(source, log).find(given):
        return None
    columns = replace(log.problem.log, action=given, probability="")
    wanted = Wanted(inf) if whole else Wanted()  # the same rows are drawn again
    other = as_summary(source, log.problem.replace(log=columns), wanted, workers).sample
    assert other.row is not None
    return Recommendations(other.problem, _aligned(other.action, other.row, log))


def _top(source: Any, log: Log) -> Table:
    expected = expected_columns(log.problem)
    first = sources(source, True, expected)[0]
    return shards(first, names_of([first])[0], 0, SHARD_ROWS)[0].top(1).table(expected)


def _tables(source: Any, log: Log) -> Iterator[Table]:
    expected = expected_columns(log.problem)
    return (read_table(part, expected) for part in sources(source, True, expected))


def _aligned(action: Ints, rows: Ints, log: Log) -> Ints:
    """The action of each transition's row; −1 if it has none."""
    order = np.argsort(rows)
    place = find(rows[order], rows if log.row is None else log.row)
    return np.asarray(np.append(action[order], -1)[place])


def _tabulates(rule: Rule, policy: Policy) -> bool:
    """Whether the rule takes the policy's action in every state of the policy's table."""
    states = policy.values.states
    states = states[policy.decide(states).action >= 0]
    problem = policy.problem.extended({}, rule.problem.actions)
    own, coded = rule.problem.recode(problem, states)
    written = rule.written(own, coded)
    return np.array_equal(
        written, action_chances(policy, problem, states, None)[:, problem.action_codes(own)]
    )


def _learned_from(source: Any, rule: Rule, summary: LogSummary) -> Chooser:
    """The policy whose table this is a copy of, if it was learned from this log; else the rule.

    It is learned again to see. With other options, its counts of samples still show its origin.
    """
    table, log = read_table(source), summary.moves
    counted = table.find("samples") and table.find("basis")
    if counted or (log.problem.space.discrete and len(table) >= _TOO_MANY_TO_GUESS):
        with suppress(InputError):
            if _tabulates(rule, policy := learn_summary(summary, Options())):
                return policy
    if not counted:
        return rule
    samples = table.numbers("samples", optional=True)
    log = log.under(rule.problem)
    follows = rule.written(log.problem, log.states)[log.source, log.action]
    counts, seen = (
        np.bincount(log.source, follows * log.rows),
        table.column("basis").eq_missing("seen").to_numpy(),
    )
    advice = (
        "Give its policy.npz, which is cross-fitted, or score it on other rows. To score the table "
        "as it stands, remove its `samples` column."
    )
    if not log.problem.space.discrete or np.array_equal(
        np.sort(counts[counts > 0]), np.sort(samples[seen])
    ):
        raise InputError(
            f"{table.name} was learned from this log, which would flatter it. {advice}"
        )
    notes.warning(
        f"{table.name} was learned from a log; if from part of this one, that flatters it. {advice}"
    )
    return rule


def _shortened_from(sql: str, rule: Rule, summary: LogSummary) -> Rule:
    """The rule with its history, if `simplify` makes it from this log; else as it is.

    The default policy is learned again, and shortened to each length that the text may have.
    """
    log = summary.sample.under(rule.problem)
    rows, own = log.rows_by_pair().sum(axis=1), rule.written(log.problem, log.states).argmax(axis=1)
    with suppress(InputError):
        policy = learn_summary(summary, Options())
        lengths = range(1, min(2 * sql.count("\n"), _MOST_GUESSED_LEAVES) + 1)
        for leaves in sorted(lengths, key=lambda leaves: leaves != LEAVES):
            chosen = chances_in(shorten(policy, log, leaves), log).argmax(axis=1)
            if rows @ (chosen != own) <= _MOST_UNLISTED * len(log):
                return ShortRule.of(rule.problem, sql, leaves=leaves, fitted=policy.fitted)
    notes.warning(
        "the rule is laid out as `simplify` writes one, but the defaults make no such rule from "
        "this log. If other options made it from these rows, they flatter it; use other rows"
    )
    return rule


def _check_gaps(rule: Rule, log: Transitions, table: bool) -> None:
    """Only a table of labels may leave out any of the log's rows, and then only a few."""
    problem, rows = log.problem, log.rows_by_pair().sum(axis=1)
    states, rows = log.states[np.flatnonzero(rows)], rows[rows > 0]
    missing = rows * (~rule.written(problem, states).any(axis=1) & ~problem.is_terminal(states))
    if not missing.any():
        return
    extent = f"{missing.sum():,} of the log's {plural(int(rows.sum()), 'row')}, such as those in"
    state = states[np.argmax(missing)]
    if not table or not problem.space.discrete or missing.sum() > _MOST_UNLISTED * rows.sum():
        raise rule.gap(problem, state, extent)
    notes.warning(
        f"the rule has no action for {extent} {problem.space.describe(state)}; they are valued "
        "as logged, and count as lacking evidence"
    )


def _training(
    policy: Policy | ShortRule, summary: LogSummary, refit: Options | None
) -> Training | None:
    """What the policy saw of this log, and how to learn it again."""
    fitted, problem = policy.fitted, policy.problem
    if "log" not in fitted:
        return None
    with at("the policy"):
        if not (rows := fitted_on(fitted["log"], summary, problem)).any():
            return None
    if problem.features is None and fitted["features"] is not None:
        problem = problem.replace(features=fitted["features"])
    options = refit or (None if fitted["own"] else Options(**fitted["options"]))
    counted = is_of_counts(fitted["log"])
    relearn: Callable[[Log], Chooser] = partial(_relearn, problem, options, counted)
    if isinstance(policy, ShortRule):
        relearn = partial(_reshorten, partial(_relearn, problem, options, counted), policy.leaves)
    return Training(rows, fitted["log"]["transitions"], relearn, counted)


def _reshorten(relearn: Callable[[Log], Policy], leaves: int, log: Log) -> ShortRule:
    return shorten(relearn(log), log, leaves)


def _relearn(problem: Problem, options: Options | None, counted: bool, log: Log) -> Policy:
    if options is None:
        raise InputError(
            "the policy was fitted on this log with an object of your own among its options, so it "
            "cannot be cross-fitted; pass those options as `refit`, or give another log"
        )
    return learn_fold(options, counted, log.under(problem))

"""A problem: everything that the user knows about a task, and what follows from it in a state."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ohrl.arrays import Bools, Floats, Ints, States, group, row_keys
from ohrl.errors import InputError, at, check_gamma, require_known
from ohrl.options import check_count
from ohrl.problem.actions import Actions
from ohrl.problem.conditions import Condition, Conditions, evaluate
from ohrl.problem.equations import Equations, with_inputs, with_next_state
from ohrl.problem.expressions import Scope
from ohrl.problem.hierarchy import Hierarchy, Task
from ohrl.problem.labels import Label, spelling
from ohrl.problem.rules import action_expression, flattened, rules
from ohrl.problem.sections import Env, LogColumns, section, table
from ohrl.problem.space import STEP, StateSpace, Variable

MOST_HORIZON = 100_000

_FEW_REGIMES, _MOST_BATCHES = 64, 1_000


@dataclass(frozen=True, eq=False)
class Availability:
    """Which tasks and actions the rules and the hierarchy allow in a batch of states.

    States in which the same conditions hold share a *regime*. `regime` has an entry per state;
    the other arrays have a row per regime.
    """

    regime: Ints
    terminal: Bools
    possible: Bools
    """Per action: the episode is not over, and the simulator's mask offers it."""
    permitted: Bools
    """Per action: it is possible, and `[allow]` lets it be taken."""
    available: Bools
    """Per task: it is not terminated, and has an available child."""
    live: Bools
    """Per task: a path of available tasks leads to it from the root."""
    projection: Floats
    """Per action: its probability under Eq. 3."""

    @property
    def allowed(self) -> Bools:
        """Per action: it is not inhibited."""
        return self.projection > 0

    def candidates(self, inhibited: bool = True) -> Bools:
        """Per state and action: a policy may choose it. Only ablations turn `inhibited` off."""
        return (self.allowed if inhibited else self.possible)[self.regime]


class Problem:
    """A decision problem. The arguments are the keys and tables of a problem file.

    Args:
        gamma: The discount, in [0, 1]. With a horizon it may be left out, and is then 1.
        horizon: The most decisions in an episode. The variable `step` then counts them from 0.
        state: For each variable a list of values, a range such as `"0..20"`, `"category"` or
            `"number"`.
        actions: A list or a range; or one for each part, by name, for all their combinations.
            Default: as found in the log, or the simulator's numbers.
        terminal: A condition that holds in states where the episode is over.
        env: The simulator: an `Env`, a table of its fields, or just what `Env.id` takes.
        define: Named expressions, usable in any condition.
        allow: For an action, the condition under which it may be taken.
        tasks: The hierarchy, as `Task`s by name. The root is the task that is nobody's child.
        relevant: For an action, the only variables that it depends on or changes, in any task.
        reward: An equation for the reward, over the state, `action`, the noise and `next_<name>`.
        dynamics: For a variable, an equation for its next value, or the names that it depends on.
        noise: For each random input that a step reveals, the names that it depends on.
        baseline: An expression for the action that is taken today; or one for each of its parts.
        log: Where logs keep each field: a `LogColumns`, or a table of its fields.
        features: The basis for linear values: a table with `kind`, or an object with `transform`.
        name: What reports call the problem.
    """

    def __init__(
        self,
        *,
        gamma: float | None = None,
        horizon: int | None = None,
        state: Mapping[str, Any],
        actions: Iterable[Label] | str | Mapping[str, Any] | None = None,
        terminal: str | None = None,
        env: Any = None,
        define: Mapping[str, str] | None = None,
        allow: Mapping[Any, str] | None = None,
        tasks: Mapping[str, Task | Mapping[str, Any]] | None = None,
        relevant: Mapping[Any, Sequence[str]] | None = None,
        reward: str | None = None,
        dynamics: Mapping[str, str | Sequence[str]] | None = None,
        noise: Mapping[str, Sequence[str]] | None = None,
        baseline: str | Mapping[str, Any] | None = None,
        log: LogColumns | Mapping[str, Any] | None = None,
        features: Any = None,
        name: str = "problem",
    ) -> None:
        if gamma is None and horizon is None:
            raise InputError(
                "`gamma` is required, above the first [table]; for example gamma = 0.95. If an "
                "episode has a fixed number of decisions, give that as `horizon` instead"
            )
        gamma = 1 if gamma is None else gamma
        check_gamma(gamma)
        self.gamma = float(gamma)
        self.terminal = terminal
        self.features = features
        self.name = str(name)
        self.space = _space(state, horizon)
        self.horizon = self.space.horizon
        self.reward = reward
        self.dynamics, self.noise = _table("[dynamics]", dynamics), _table("[noise]", noise)
        with at("actions"):
            self.actions = Actions() if actions is None else Actions.declared(actions)
            if taken := [p for p in self.actions.parts if p in (*self.space.names, *self.noise)]:
                raise InputError(f"{taken[0]!r} names both a part and a variable; rename one")
        with at("baseline"):
            self.baseline = action_expression(baseline, self.actions)
        self.actions_declared = actions is not None
        self.define = _table("[define]", define)
        self.allow = flattened(_table("[allow]", allow))
        self.tasks = {name: _task(name, task) for name, task in _table("[tasks]", tasks).items()}
        self.relevant = flattened(_table("[relevant]", relevant))
        with at("[env]"):
            spec = env if isinstance(env, Env | Mapping) else {"id": env}
            self.env = None if env is None else section(Env, spec)
        with at("[log]"):
            self.log = section(LogColumns, {} if log is None else log)
            for variable in [*self.log.state, *self.log.next_state]:
                self.space.index(variable)
            if isinstance(self.log.action, Mapping):
                require_known("part of the action", self.log.action, self.actions.parts)
        self._compile()

    def _compile(self) -> None:
        """Check every name and condition, and prepare them for evaluation."""
        self.hierarchy = Hierarchy.build(self.tasks, self.relevant, self.actions, self.space)
        vars(self).pop("scope", None)
        self._check_definitions()
        self.rules = list(rules(self.allow, self.actions, self.scope))
        nodes = self.hierarchy.nodes
        self._ending = [i for i, node in enumerate(nodes) if node.until is not None]
        stated = [
            *((f"[tasks.{n.task}] until", n.until, n.parameters) for n in nodes),
            *((f"[allow] {rule.key}", rule.text, rule.parts) for rule in self.rules),
            ("terminal", self.terminal, {}),
        ]
        conditions = [self._condition(*entry) for entry in stated if entry[1] is not None]
        self._first_terminal = len(conditions) - (self.terminal is not None)
        self.terminal_reads = conditions[-1].reads if self.terminal is not None else frozenset()
        if self.horizon:
            conditions.append(self._condition("horizon", f"{STEP} >= {self.horizon}", {}))
        self.conditions = Conditions(self.space, conditions)
        self.equations = Equations(self.space, self.actions, self.scope, self._optional())
        self._single: dict[bytes, Availability] = {}
        self._batches: dict[object, Availability] = {}

    def _check_definitions(self) -> None:
        parameters = {k: v for node in self.hierarchy.nodes for k, v in node.parameters.items()}
        for name, text in self.define.items():
            with at(f"[define] {name}"):
                if name in (*self.space.names, *parameters, *self.actions.parts):
                    raise InputError(
                        "a variable, a part or a task's parameter has this name; rename one"
                    )
                scope = with_inputs(self.scope, self.actions, self.noise)
                scope = with_next_state(scope, self.space)
                replace(scope, columns={**scope.columns, **dict.fromkeys(parameters)}).compile(text)

    def _condition(self, place: str, text: Any, parameters: Mapping[str, Label]) -> Condition:
        with at(place):
            text = spelling(text) if isinstance(text, bool) else text
            return Condition(place, replace(self.scope, parameters=parameters).compile(text))

    @cached_property
    def scope(self) -> Scope:
        """The names that this problem's expressions may use."""
        types = {v.name: v.labels.series.dtype if v.labels else None for v in self.space}
        declared = {v.name: v.labels for v in self.space if v.type == "list"}
        return Scope(types, declared, self.define)

    def __repr__(self) -> str:
        return f"<Problem {self.name!r}: {', '.join(self.space.names)}; actions {self.actions}>"

    def declared(self) -> dict[str, Any]:
        """The task as plain data, as in a problem file, without simulator, log or features."""
        return {
            "name": self.name,
            "gamma": self.gamma,
            "state": {v.name: v.declaration() for v in self.space.observed},
            "actions": self.actions.declaration() if self.actions_declared else None,
            "terminal": self.terminal,
            "define": dict(self.define),
            "allow": dict(self.allow),
            "tasks": {name: asdict(task) for name, task in self.tasks.items()},
            "relevant": {action: list(names) for action, names in self.relevant.items()},
            **self._optional(),
        }

    def _optional(self) -> dict[str, Any]:
        """The horizon and the statements about a step, where they are given."""
        given = {
            k: getattr(self, k) for k in ("horizon", "reward", "dynamics", "noise", "baseline")
        }
        return {key: entry for key, entry in given.items() if entry not in (None, {})}

    def replace(self, **changes: Any) -> "Problem":
        """This problem with some of the constructor's arguments changed."""
        rest = {"env": self.env, "log": self.log, "features": self.features}
        return Problem(**self.declared() | rest | changes)

    def flat(self) -> "Problem":
        """This problem as a flat method sees it: without tasks, rules, dynamics or baseline."""
        known = ("tasks", "allow", "relevant", "dynamics", "baseline")
        return self.replace(**dict.fromkeys(known))

    def extended(
        self, found: Mapping[str, Iterable[object]], actions: Iterable[object] = ()
    ) -> "Problem":
        """This problem with further labels for its categories and, if undeclared, its actions."""
        space = self.space.extended(found)
        labels = self.actions if self.actions_declared else self.actions.extended(actions)
        if space is self.space and labels is self.actions:
            return self
        problem = copy(self)
        problem.space = space
        problem.actions = self.actions if labels is self.actions else Actions(labels)
        problem._compile()
        return problem

    def encode(self, rows: Sequence[Sequence[object]]) -> tuple["Problem", States]:
        """This problem extended by any new labels in rows of values, and the rows as an array."""
        problem = self.extended(dict(zip(self.space.names, zip(*rows, strict=True), strict=False)))
        return problem, problem.space.encode(rows)

    def recode(self, other: "Problem", states: States) -> tuple["Problem", States]:
        """This problem extended by the labels in another's states, and those in its own codes."""
        if other.space == self.space:
            return self, states
        sources = [other.space.index(name) for name in self.space.names]
        recoded, labels, places = states[:, sources], {}, {}
        for j, variable in enumerate(self.space):
            source = other.space.variables[sources[j]]
            if not variable.type == source.type == "number":
                codes, places[j] = np.unique(recoded[:, j], return_inverse=True)
                labels[variable.name] = [source.decode(code) for code in codes]
        problem = self.extended(labels)
        for j, place in places.items():
            variable = problem.space.variables[j]
            recoded[:, j] = np.array(variable.encode(labels[variable.name]))[place]
        return problem, recoded

    def action_codes(self, other: "Problem") -> Ints:
        """This problem's code for each action of another."""
        return np.array([self.actions.code(label, "action") for label in other.actions], np.int64)

    def values(self, expression: str, states: States) -> pl.Series:
        """An expression's value in each state."""
        with at(repr(expression)):
            return evaluate(self.scope.compile(expression), self.space.frame(states))

    def is_terminal(self, states: States) -> Bools:
        """Where the `terminal` condition holds, or the horizon is reached."""
        if self._first_terminal == len(self.conditions) or not len(states):
            return np.zeros(len(states), dtype=bool)
        return np.asarray(self.conditions.truth(states)[:, self._first_terminal :].any(axis=1))

    def availability(self, states: States, mask: Bools | None = None) -> Availability:
        """What the rules, the hierarchy and a simulator's `mask` (states × actions) allow."""
        truth = self.conditions.truth(states)
        facts = truth if mask is None else np.hstack([truth, mask])
        if len(states) == 1:  # asked for on every step of a simulator
            if (key := facts.tobytes()) not in self._single:
                self._single[key] = self._availability(np.zeros(1, dtype=np.int64), truth, mask)
            return self._single[key]
        bits = np.packbits(facts, axis=1)
        first, regime = group(row_keys(bits, [256] * bits.shape[1]))
        batch = facts[first].tobytes(), mask is None, len(first)
        if (found := self._batches.get(batch)) is None:
            found = self._availability(
                regime[:0], truth[first], None if mask is None else mask[first]
            )
            if len(first) <= _FEW_REGIMES and len(self._batches) < _MOST_BATCHES:
                self._batches[batch] = found  # planning asks about the same few again and again
        return replace(found, regime=regime)

    def _availability(self, regime: Ints, truth: Bools, mask: Bools | None) -> Availability:
        """The availability in each regime, given a row of the conditions' truth for each."""
        terminal = np.asarray(truth[:, self._first_terminal :].any(axis=1))
        possible = np.repeat(~terminal[:, None], len(self.actions), axis=1)
        if mask is not None:
            possible &= mask
        permitted = possible.copy()
        for k, rule in enumerate(self.rules, len(self._ending)):
            permitted[:, rule.actions] &= truth[:, k, None]
        terminated = np.zeros((len(truth), len(self.hierarchy.nodes)), dtype=bool)
        terminated[:, self._ending] = truth[:, : len(self._ending)]
        available = self.hierarchy.available(terminated, permitted)
        passing, projection = self.hierarchy.project(available, permitted)
        return Availability(
            regime, terminal, possible, permitted, available, passing > 0, projection
        )

    def projection(self, states: States, mask: Bools | None = None) -> Floats:
        """Eq. 3: each action's probability (column) in each state (row). Terminal rows are 0."""
        availability = self.availability(states, mask)
        return availability.projection[availability.regime]

    def project(self, state: Mapping[str, Any]) -> dict[Label, float]:
        """Eq. 3 in one state given as `{variable: value}`: each action's probability."""
        problem, states = self.encode([self.space.values_of(state)])
        return dict(zip(problem.actions, problem.projection(states)[0].tolist(), strict=True))

    def allowed(self, states: States, mask: Bools | None = None) -> Bools:
        """Whether each action (column) may be taken in each state (row)."""
        return self.availability(states, mask).candidates()

    def stuck(self, state: Floats) -> InputError:
        """The error for a state that is reached, is not terminal and allows no action."""
        return InputError(
            f"no action is allowed in the state {self.space.describe(state)}, and the episode is "
            "not over there; loosen a task's `until` or a rule under [allow], or cover the state "
            "with `terminal`"
        )


def _table(place: str, given: object) -> dict[Any, Any]:
    with at(place):
        return {} if given is None else table(given)


def _space(state: Mapping[str, Any], horizon: int | None) -> StateSpace:
    if not (declared := _table("[state]", state)):
        raise InputError("[state]: declare at least one variable")
    space = StateSpace(tuple(Variable.declared(name, values) for name, values in declared.items()))
    if horizon is None:
        return space
    return space.with_horizon(checked_horizon(horizon))


def checked_horizon(horizon: Any) -> int:
    """The horizon, or an error if it is not a whole number from 1 up to the limit."""
    check_count("horizon", str(horizon) if isinstance(horizon, bool) else horizon, 1)
    if horizon > MOST_HORIZON:
        raise InputError(f"`horizon` is at most {MOST_HORIZON:,}; for longer episodes use `gamma`")
    return int(horizon)


def _task(name: str, task: object) -> Task:
    with at(f"[tasks.{name}]"):
        return section(Task, task)

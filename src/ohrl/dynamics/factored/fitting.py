"""Fitting a `FactoredModel` to a log: first what depends on what, then the numbers."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ohrl.abstraction import dependence
from ohrl.abstraction.guard import FALSE_ALARMS
from ohrl.abstraction.relevance import Abstractions, find_abstractions
from ohrl.abstraction.steps import censored
from ohrl.arrays import Floats, Ints, group, sum_by
from ohrl.dynamics.factored import reward
from ohrl.dynamics.factored.coverage import Coverage
from ohrl.dynamics.factored.estimation import ConditionalFit
from ohrl.dynamics.factored.inputs import Columns, Inputs, hashed, pair_keys
from ohrl.dynamics.factored.model import FactoredModel
from ohrl.dynamics.factored.reward import RewardStructure
from ohrl.dynamics.factored.splines import Means
from ohrl.dynamics.factored.tree import Target
from ohrl.dynamics.stated import check_equations, code_noise, noise_in_use, parents_refuted
from ohrl.logs.counts import Counts
from ohrl.logs.log import Log
from ohrl.logs.rewards import sample_weights

MOST_VARIABLES = 30
"""The time to learn a structure grows with the square of this, so more are not tried unasked."""


def can_model(log: Log) -> bool:
    """Whether a factored model is worth trying on a log."""
    space, rewarded = log.problem.space, not np.isnan(log.reward).all()
    return space.discrete and len(space) <= MOST_VARIABLES and log.duration is None and rewarded


@dataclass(frozen=True)
class Family:
    """A learned column, and the columns that it may depend on."""

    target: Target
    parents: Ints
    steps: Ints
    """The distinct steps that show it."""

    def weighted(self, count: Floats) -> Ints:
        """Those of its steps whose count is not 0."""
        return self.steps[count[self.steps] > 0]


@dataclass(frozen=True)
class Structures:
    """That of each family, and that of the reward unless it is stated."""

    families: list[ConditionalFit]
    reward: RewardStructure | None = None
    precision: Floats | float = 1.0
    """That of the reward in each distinct step that has one."""


class Steps:
    """A log as distinct rows of inputs, with the problem's statements checked against it."""

    def __init__(
        self, log: Log, abstract: bool = True, earlier: Abstractions | None = None
    ) -> None:
        """`abstract` and `earlier` are as in `find_abstractions`."""
        self.log, problem = log, log.problem
        self.abstractions, _, contradictions = find_abstractions(Counts.of(log), abstract, earlier)
        self.statements = check_equations(log)
        self._contradictions = [c.describe(problem) for c in contradictions]
        noise = {c.name: code_noise(c) for c in noise_in_use(log)}
        self.columns = columns = Columns(problem, {k: coded[0] for k, coded in noise.items()})
        availability = problem.availability(log.states, log.offered())
        self._relevance = self.abstractions.relevance(problem, availability)
        self._regime = availability.regime
        relevant = self._relevance[self._regime[log.source], log.action]
        inputs = columns.opening(log.states[log.source], log.action, relevant)
        for j, (_, codes) in zip(columns.noise, noise.values(), strict=True):
            inputs[:, j] = codes
        for j, after in enumerate((self.statements.after * relevant).T):
            columns.record(inputs, j, after)
        columns.record_terminal(inputs, self.statements.after, relevant)
        inputs[:, columns.ended] = log.unexplained_endings()
        whole = np.hstack([inputs, relevant])
        self._first, self.step = group(hashed(whole, np.ones(whole.shape[1], dtype=bool)))
        self.inputs, self.relevant = inputs[self._first], relevant[self._first]
        hidden = censored(log) & ~relevant[:, -1]  # such a last step would pass for any other
        self.weight = sample_weights(log) * (~hidden | hidden.all())
        self.count = sum_by(self.step, self.weight, 0)
        self.families = self._families()

    @property
    def notes(self) -> list[str]:
        """A sentence on each thing that the problem says and the log contradicts."""
        return self._contradictions + self.statements.objections

    def _families(self) -> list[Family]:
        """Each quantity to learn, with its possible parents: noise, next values, the ending."""
        columns, space = self.columns, self.log.problem.space
        equations, every = self.log.problem.equations, np.flatnonzero(self.count)
        families, known = [], [*columns.action, *columns.state]
        for j, (name, values) in zip(columns.noise, columns.noise_values.items(), strict=True):
            target = Target(j, -1, len(values), columns.ordered[j])
            shown = every[self.inputs[every, j] > 0] if values[0] is None and values[1:] else every
            family = Family(target, np.array(known), shown)
            families.append(
                self._narrowed(family, f"[noise] {name}", equations.noise_parents[name])
            )
            known.append(j)
        stated = self.statements.variables
        known += [*columns.change[stated], *columns.after[stated]]
        learned = [j for j in range(len(space.observed)) if j not in stated]
        for j in sorted(learned, key=lambda j: space.names[j] not in equations.parents):
            own, name = columns.state[j], space.names[j]
            target = Target(columns.after[j], own, space.sizes[j], columns.ordered[own])
            family = Family(
                target, np.array(known), np.flatnonzero(self.relevant[:, j] & (self.count > 0))
            )
            if len(family.steps):
                parents = equations.parents.get(name)
                families.append(self._narrowed(family, f"[dynamics] {name}", parents))
                known += [columns.change[j], columns.after[j]]
        if self.inputs[every, columns.ended].any():
            families.append(Family(Target(columns.ended, -1, 2, True), np.array(known), every))
        return families

    def _narrowed(self, family: Family, place: str, stated: list[str] | None) -> Family:
        """The family with only its stated parents, unless the log shows another."""
        if stated is None:
            return family
        names = self.columns.names
        stated = [*stated, *names[: len(self.columns.action)]] if names[0] in stated else stated
        named = np.isin(np.array(names)[family.parents], stated)
        parents, others = family.parents[named], family.parents[~named]
        target, rows = family.target, family.steps
        inputs, count = self.inputs[rows], self.count[rows]
        if shown := _other_parent(self.columns, inputs, count, target.column, parents, others):
            row, reason = int(self._first[rows[shown[1]]]), f"it also depends on {shown[0]!r}"
            self.statements.objections.append(parents_refuted(self.log, place, row, reason))
            return family
        own = target.own if target.own in parents else -1
        return Family(Target(target.column, own, target.size, target.ordered), parents, rows)

    @cached_property
    def structures(self) -> Structures:
        """What the whole log shows to depend on what."""
        return self._learn(self.weight)

    def _learn(self, weight: Floats) -> Structures:
        """What depends on what, if the transitions had these weights."""
        columns, families, count = self.columns, [], sum_by(self.step, weight, 0)
        used = np.zeros((len(self.log.problem.actions), len(columns.state)), dtype=bool)
        np.logical_or.at(used, self.abstractions.action, self.abstractions.relevant)
        mechanism = np.unique(used, axis=0, return_inverse=True)[1]
        every = np.arange(columns.ended + 1)
        for family in self.families:
            steps, parents = family.weighted(count), np.isin(every, family.parents)
            rows = self.inputs[steps], count[steps], mechanism
            families.append(ConditionalFit(columns, family.target, parents, *rows))
        if self.statements.reward:
            return Structures(families)
        before, starts = every[: columns.state[-1] + 1], columns.starts(every >= 0, arrival=True)
        found = reward.learn_structure(self._rewards(weight), before, starts, columns.ordered)
        return Structures(families, *found)

    def _rewards(self, weight: Floats, precision: Floats | float = 1.0) -> Means:
        """The weight, mean and sum of squared deviations of each distinct step's known rewards."""
        known = ~np.isnan(self.log.reward) & (weight > 0)
        means = Means.of(self.inputs, self.step[known], weight[known], self.log.reward[known])
        return replace(means, precision=precision * means.precision)

    @property
    def pairs(self) -> Ints:
        """A number for each transition, equal for those with one action and abstract state."""
        before = np.arange(self.inputs.shape[1]) <= self.columns.state[-1]
        return group(hashed(self.inputs, before))[1][self.step]

    def samples_every_pair(self) -> bool:
        """Whether each allowed action of each state that was acted in has abstract samples."""
        log, none = self.log, np.zeros(len(self.columns.state), dtype=bool)
        keys = pair_keys(log.states, self._relevance, self._regime, none)
        acted = np.unique(log.source)
        allowed = log.problem.allowed(log.states, log.offered())[acted]
        return bool(np.isin(keys[acted][allowed], keys[log.source, log.action]).all())

    def keys(self, model: FactoredModel) -> Ints:
        """The key of each transition's abstract pair."""
        keys = model.keys(self.log.states, self._relevance, self._regime)
        return np.asarray(keys[self.log.source, self.log.action])

    def model(self, weight: Floats | None = None, emphasis: Floats | None = None) -> FactoredModel:
        """The model of the log, or that of the log with other weights for its transitions.

        `emphasis` multiplies the weights once the structure is found, as a bootstrap does.
        """
        structures = self.structures if weight is None else self._learn(weight)
        weight = self.weight if weight is None else weight
        weight = weight if emphasis is None else weight * emphasis
        drawn = sum_by(self.step, weight, 0)
        learned = [
            fit.estimate(None if emphasis is None else drawn[family.weighted(drawn)])
            for family, fit in zip(self.families, structures.families, strict=True)
        ]
        paid = None
        if structures.reward:
            paid = reward.estimate(structures.reward, self._rewards(weight, structures.precision))
        tried = sum_by(self.log.action, self.weight, len(self.log.problem.actions))
        stated = self.statements.variables
        return FactoredModel(self.columns, self.abstractions, stated, learned, paid, tried)

    def cautious_model(self) -> FactoredModel:
        """The fitted model, which speaks only where the log covers an action."""
        model = self.model()
        coverage = Coverage.of(self.log, self.columns, self.weight, self.keys(model), model.stated)
        return replace(model, coverage=coverage)


def _other_parent(
    columns: Columns, inputs: Inputs, count: Floats, target: int, parents: Ints, others: Ints
) -> tuple[str, int] | None:
    """An input that the target depends on besides its stated parents, and a row that shows it."""
    stratum = group(hashed(inputs[:, parents], np.ones(len(parents), dtype=bool)))[1]
    value, whole = inputs[:, target].astype(np.int64), np.ceil(count).astype(np.int64)
    factors = inputs[:, others].T.astype(np.int64)
    tests = [dependence.of_outcomes(stratum, x - x.min(), value, whole) for x in factors]
    level = FALSE_ALARMS / max(len(tests), 1) / len(columns.state)
    if not tests or tests[best := int(np.argmin([test.p for test in tests]))].p >= level:
        return None
    rows = np.flatnonzero(stratum == tests[best].stratum)
    rarest = np.bincount(value[rows], count[rows])[value[rows]].argmin()
    return columns.names[others[best]], int(rows[rarest])

"""What a factored model found, in the terms of a problem file."""

from dataclasses import dataclass

import numpy as np

from ohrl.arrays import Ints
from ohrl.dynamics.factored.conditional import Conditional
from ohrl.dynamics.factored.model import FactoredModel
from ohrl.dynamics.factored.reward import RewardModel
from ohrl.problem.expressions import sql_name
from ohrl.problem.toml import toml_key, toml_text

_NOTABLE = 3.0
"""Contexts count as a dependence where κ is below this: the data have shown them to differ."""


@dataclass(frozen=True)
class Dependence:
    """What one variable's next value, or the noise, the ending or the reward, depends on."""

    variable: str
    source: str
    """`equation` or `learned`."""
    parents: list[str]
    equation: str | None = None
    """One that every sample obeys, where it is as simple as a sum."""


def dependences(model: FactoredModel) -> list[Dependence]:
    """An entry for each part of the model."""
    columns, space, equations = model.columns, model.problem.space, model.problem.equations
    found = []
    for name in (space.names[j] for j in model.equations):
        found.append(Dependence(name, "equation", sorted(equations.reads([name], False))))
    for conditional in model.learned:
        j = columns.variable(column := conditional.target.column)
        name = space.names[j] if j >= 0 else columns.names[column]
        sum_ = _as_sum(model, conditional, j) if j >= 0 else None
        found.append(Dependence(name, "learned", _named(model, _parents(conditional)), sum_))
    if model.reward:
        return [*found, Dependence("reward", "learned", _named(model, _paid_by(model.reward)))]
    return [*found, Dependence("reward", "equation", sorted(equations.reads([], True)))]


def _parents(conditional: Conditional) -> Ints:
    """The input columns that the distribution notably depends on. They may repeat."""
    tree, structure = conditional.structure.tree, conditional.structure
    anchors = tree.anchors[np.flatnonzero(tree.child < 0)]
    own = np.full(int(anchors.own.any()), conditional.target.own)
    kept = np.flatnonzero(structure.kept[0, structure.strength < _NOTABLE].any(axis=0))
    used = [tree.tests.column[tree.child >= 0], anchors.other[anchors.sign != 0], own, kept]
    used += [np.flatnonzero(conditional.barriers.kept)] if conditional.barriers else []
    used += [conditional.trend.parents] if conditional.trend else []
    return np.concatenate(used)


def _paid_by(reward: RewardModel) -> Ints:
    """The input columns that the reward notably depends on. They may repeat."""
    structure = reward.structure
    kept = np.flatnonzero(structure.kept & (structure.strength < _NOTABLE))
    return np.append(structure.terms.tests.column[1:], kept)


def _named(model: FactoredModel, used: Ints) -> list[str]:
    """The columns' names. A change depends on the variable both before and after."""
    columns = model.columns
    used = np.union1d(used, columns.state[np.isin(columns.change, used)])
    return list(dict.fromkeys(columns.names[j] for j in used))


def _as_sum(model: FactoredModel, conditional: Conditional, variable: int) -> str | None:
    """The next value as a sum of ranges and a constant, if one leaf with one offset explains it."""
    tree, columns, problem = conditional.structure.tree, model.columns, model.problem
    own, sign = tree.anchors.own[0], tree.anchors.sign[0]
    if len(tree.child) > 1 or np.ptp(conditional.offset) or own % 1:
        return None
    if (
        conditional.barriers
        or conditional.trend
        or not model.abstractions.relevant[:, variable].all()
    ):
        return None
    ranges = {v.name: v.labels for v in problem.space} | problem.actions.parts
    ranges[columns.names[0]] = problem.actions
    name, other = problem.space.names[variable], columns.names[tree.anchors.other[0]]
    terms = [(k, x) for k, x in ((own, name), (sign, other)) if k]
    starts = {x: _start(list(ranges.get(x, []))) for x in (name, *(x for _, x in terms))}
    if None in starts.values() or not conditional.target.ordered:
        return None
    constant = int(starts[name] + conditional.offset[0] - sum(k * starts[x] for k, x in terms))
    parts = [f"{'+' if k > 0 else '-'} {sql_name(x)}" for k, x in terms]
    parts += [f"{'-' if constant < 0 else '+'} {abs(constant)}"] if constant or not terms else []
    return " ".join(parts).removeprefix("+ ")


def _start(labels: list[object]) -> int | None:
    """The first label, if they are consecutive whole numbers."""
    first = labels[0] if labels else None
    consecutive = type(first) is int and labels == list(range(first, first + len(labels)))
    return first if consecutive and isinstance(first, int) else None


def dynamics_lines(model: FactoredModel) -> str:
    """The learned variables as lines for the problem file; nothing if there is none to narrow."""
    problem, lines = model.problem, []
    allowed = {*model.columns.names[: model.columns.change[0]]}
    for found in dependences(model):
        name, listed = found.variable, f"[{', '.join(map(toml_text, found.parents))}]"
        if found.source == "learned" and name in problem.space.names:
            if found.equation:
                lines.append(f"{toml_key(name)} = {toml_text(found.equation)}")
            elif not allowed.issuperset(found.parents):
                lines.append(f"# {toml_key(name)} moves with other variables: {listed}")
            elif name not in problem.dynamics or set(found.parents) - set(problem.dynamics[name]):
                lines.append(f"{toml_key(name)} = {listed}")
    opening = "# What the data show so far. Paste the lines that you know to be true.\n[dynamics]"
    return "\n".join([opening, *lines]) if any(line[0] != "#" for line in lines) else ""

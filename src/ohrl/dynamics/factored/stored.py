"""A factored model as the entries of a policy file, and back."""

from typing import Any

from ohrl.abstraction.relevance import Abstractions
from ohrl.dynamics.behaviour import BehaviourTree
from ohrl.dynamics.factored.barriers import Barriers
from ohrl.dynamics.factored.conditional import Conditional, Structure
from ohrl.dynamics.factored.coverage import Coverage
from ohrl.dynamics.factored.inputs import Columns, Tests
from ohrl.dynamics.factored.model import FactoredModel
from ohrl.dynamics.factored.reward import RewardModel, RewardStructure
from ohrl.dynamics.factored.splines import Terms
from ohrl.dynamics.factored.tree import Anchors, Target, Tree
from ohrl.dynamics.factored.trend import Trend
from ohrl.dynamics.smooth.inputs import Encoding
from ohrl.dynamics.smooth.process import Process
from ohrl.problem.problem import Problem
from ohrl.storage import Layout

_FIELDS: dict[type, tuple[tuple[str, ...], dict[str, type]]] = {
    Tests: (("column", "low", "high"), {}),
    Anchors: (("own", "sign", "other"), {}),
    Target: (("column", "own", "size", "ordered"), {}),
    Tree: (("child",), {"tests": Tests, "anchors": Anchors}),
    Structure: (("kept", "strength"), {"tree": Tree}),
    Barriers: (("kept", "keys", "shut"), {}),
    Encoding: (("column", "label", "centre", "spread"), {}),
    Process: (("scales", "waves", "weights", "noise"), {}),
    Trend: (
        ("parents", "limits", "shifted"),
        {"encoding": Encoding, "process": Process, "tree": Tree},
    ),
    Conditional: (
        ("keys", "places", "samples", "bounds", "offset", "chance"),
        {"target": Target, "structure": Structure, "trend": Trend, "barriers": Barriers},
    ),
    Terms: (("shape", "product"), {"tests": Tests}),
    RewardStructure: (("kept", "strength", "paired", "pair_strength"), {"terms": Terms}),
    RewardModel: (
        (
            "weights",
            "covariance",
            "keys",
            "effect",
            "variance",
            "pair_keys",
            "pair_effect",
            "pair_variance",
            "highest",
            "ceilings",
        ),
        {"structure": RewardStructure},
    ),
}
"""For each class, its plain fields and its parts. The names belong to the file's format."""
_MODEL = Layout("model", "equations", "tried")
_COVERAGE = Layout(
    "coverage",
    "preference",
    "strength",
    "visited",
    "visits",
    "sampled",
    "limits",
    "needed",
    "proven",
)


def dump(section: str, part: object) -> dict[str, Any]:
    """The entries for an object of one of the classes above; there are none for None."""
    if part is None:
        return {}
    plain, parts = _FIELDS[type(part)]
    entries = Layout(section, *plain).dump(part)
    for name in parts:
        entries |= dump(f"{section}.{name}", getattr(part, name))
    return entries


def load(section: str, made: type, stored: dict[str, Any]) -> Any:
    """The inverse of `dump`."""
    plain, parts = _FIELDS[made]
    if f"{section}.{plain[0]}" not in stored:
        return None
    loaded = {name: load(f"{section}.{name}", part, stored) for name, part in parts.items()}
    return made(**Layout(section, *plain).load(stored), **loaded)


def dump_model(model: FactoredModel) -> dict[str, Any]:
    """The entries for a whole model."""
    entries = _MODEL.dump(model) | model.abstractions.stored()
    entries |= {"model.noise": model.columns.noise_values, "model.learned": len(model.learned)}
    assert model.coverage
    entries |= _COVERAGE.dump(model.coverage) | model.coverage.behaviour.stored()
    entries |= dump("mask", model.coverage.mask)
    for k, conditional in enumerate(model.learned):
        entries |= dump(f"learned.{k}", conditional)
    return entries | dump("reward", model.reward)


def load_model(problem: Problem, stored: dict[str, Any]) -> FactoredModel:
    """The inverse of `dump_model`."""
    behaviour = BehaviourTree.restore(stored)
    assert behaviour
    mask = load("mask", Conditional, stored)
    return FactoredModel(
        Columns(problem, stored["model.noise"]),
        Abstractions.restore(stored),
        learned=[load(f"learned.{k}", Conditional, stored) for k in range(stored["model.learned"])],
        reward=load("reward", RewardModel, stored),
        coverage=Coverage(behaviour, mask=mask, **_COVERAGE.load(stored)),
        **_MODEL.load(stored),
    )

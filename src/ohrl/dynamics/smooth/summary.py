"""What a `SmoothModel` found, as plain rows for a report."""

from typing import Any

import numpy as np

from ohrl.dynamics.smooth.model import Learned, SmoothModel
from ohrl.dynamics.smooth.targets import Number

_NOTABLE = 0.03
"""An input counts as a parent if a standard deviation of it moves a process by this share."""
_ODDS = 0.1
"""The share that one unit of log odds counts as."""


def model_rows(model: SmoothModel) -> list[dict[str, Any]]:
    """For each part: its `variable`, `source` and `parents`, and its held-out `error` in words."""
    space, equations, table = model.problem.space, model.problem.equations, model.table
    stated = {space.names[j]: equations.reads([space.names[j]], False) for j in model.equations}
    stated |= {"reward": equations.reads([], True)} if model.reward_stated else {}
    names = dict(zip(table.after.tolist(), space.names, strict=True))
    learned = {names.get(j, table.names[j]): part for j, part in model.columns.items()}
    rows = [_row(name, "equation", sorted(reads), "") for name, reads in stated.items()]
    return rows + [
        _row(name, "learned", _parents(part, table.names), _error(part))
        for name, part in (learned | model.results).items()
    ]


def _row(variable: str, source: str, parents: list[str], error: str) -> dict[str, Any]:
    return {"variable": variable, "source": source, "parents": parents, "error": error}


def _parents(part: Learned, names: list[str]) -> list[str]:
    """The names of the inputs that notably move this part's prediction."""
    found = part.distribution
    if isinstance(found, Number):
        effects = [e.process.slopes() / found.spread for e in found.experts.values()]
        effects += [_ODDS * process.slopes() for process in found.gate.classifiers]
    else:
        effects = [_ODDS * process.slopes() for process in found.classifiers]
    varies = np.isfinite(part.encoding.spread)
    notable = np.max([np.zeros(len(part.encoding)), *effects], axis=0) > _NOTABLE
    return list(dict.fromkeys(names[j] for j in part.encoding.column[notable & varies]))


def _error(part: Learned) -> str:
    error = part.errors.mean()
    if not isinstance(part.distribution, Number):
        return f"wrong in {error:.1%} of draws"
    usual = np.abs(part.logged - part.logged.mean()).mean()
    return f"{error:.2g}, where a constant's is {usual:.2g}" if error else "0"

"""The thresholds at which the logged behaviour jumps, so that no bin straddles one.

Within a bin the models see no difference. A rule such as "treat above 38.5" would leave a bias of
the size of one bin, which does not fall as the log grows. Jumps are found by moving sums (MOSUM):
each action's share in a window of rows above a value, less that in one below it.
"""

from dataclasses import replace

import numpy as np

from ohrl.arrays import Floats, Ints, States
from ohrl.boosting.bins import Bins, magnitudes
from ohrl.problem.space import StateSpace

_WINDOW = 4
"""In bins."""
_CLEAR = 5
"""In standard errors."""


def at_thresholds(bins: Bins, space: StateSpace, states: States, action: Ints) -> Bins:
    """The bins of these states, with the nearest edge moved to each jump in their actions."""
    edges = bins.edges.copy()
    for j in np.flatnonzero(bins.ordered):
        values = magnitudes(space.variables[j], states[:, j])
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        if len(inner := edges[j, 1 : max(bins.sizes[j] - 1, 1)]) > 2 * _WINDOW:
            inner[:] = _moved(inner, values[order], action[order])
    return replace(bins, edges=edges)


def _moved(edges: Floats, values: Floats, action: Ints) -> Floats:
    """The edges, given the sorted values and their actions. None passes halfway to the next."""
    window, jump = _WINDOW * len(values) // len(edges), np.zeros(len(values) + 1)
    for taken in np.unique(action):
        sums = np.append(0, np.cumsum(action == taken))
        share = sums[-1] / len(values)
        steps = sums[2 * window :] - 2 * sums[window:-window] + sums[: -2 * window]
        scores = np.abs(steps) / np.sqrt(2 * window * share * (1 - share) + 1)
        np.maximum(jump[window:-window], scores, out=jump[window:-window])
    jump[1:-1] *= values[1:] > values[:-1]
    if not len(clear := np.flatnonzero(jump > _CLEAR)):
        return edges
    clear = clear[np.argsort(-jump[clear], kind="stable")]
    cuts = values[clear - 1] / 2 + values[clear] / 2
    nearest, best = np.unique(
        np.searchsorted(edges[:-1] / 2 + edges[1:] / 2, cuts), return_index=True
    )
    moved = edges.copy()
    moved[nearest] = cuts[best]
    return moved

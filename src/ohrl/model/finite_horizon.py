"""Models in which an episode has at most a fixed number of decisions.

Backward induction (Puterman 1994, section 4.5) is exact after one backup for each step:

    V_N = 0,    V_t(s) = maxₐ [r(s, a) + γ Σ P(s′ | s, a) V_{t+1}(s′)]
"""

import numpy as np
from scipy.sparse import csr_array, eye_array, kron

from ohrl.arrays import Floats, Ints
from ohrl.errors import InputError
from ohrl.model.mdp import MDP

MOST_ENTRIES = 50_000_000
"""The most states, or transitions of an unrolled model, over all steps."""
MOST_BACKED_UP = 20_000_000_000
"""The most transitions over all steps. Each takes a nanosecond or two, and no memory."""


def backward_induction(mdp: MDP, gamma: float, horizon: int) -> tuple[Floats, Ints]:
    """The optimal value and pair at each step (row) in each state; the pair is −1 if terminal."""
    _require_small(mdp.size * horizon, "states")
    _require_small(mdp.transition.nnz * horizon, "transitions", MOST_BACKED_UP)
    values, choice = np.zeros((horizon + 1, mdp.size)), np.empty((horizon, mdp.size), np.int64)
    for step in reversed(range(horizon)):
        q = mdp.backup(values[step + 1], gamma)
        values[step], choice[step] = mdp.best(q), mdp.greedy(q)
    return values[:-1], choice


def unrolled(mdp: MDP, horizon: int) -> MDP:
    """The model whose state t × size + s is state s at step t. It ends at the horizon."""
    _require_small(max(mdp.transition.nnz, mdp.size) * horizon, "transitions")
    state = (np.arange(horizon)[:, None] * mdp.size + mdp.state).ravel()
    transition = csr_array(kron(eye_array(horizon, horizon + 1, k=1), mdp.transition, format="csr"))
    transition.eliminate_zeros()
    return MDP(state, np.tile(mdp.action, horizon), np.tile(mdp.reward, horizon), transition)


def _require_small(entries: int, what: str, most: int = MOST_ENTRIES) -> None:
    if entries > most:
        raise InputError(
            f"over the horizon the model has {entries:,} {what}, and the limit is "
            f"{most:,}; shorten the horizon, or use a gamma below 1 in its place"
        )

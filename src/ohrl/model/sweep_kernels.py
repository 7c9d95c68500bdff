"""The compiled loops of `sweeps`. NumPy cannot let an update read the one before it.

Indices are unsigned, which spares every access a test for counting from the end.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ohrl.arrays import Floats, Ints
from ohrl.compiled import compiled
from ohrl.model.mdp import MDP
from ohrl.model.policy_iteration import ROUNDING

_BLOCK = 256
_PARTS, _DRIFT_STEP = 16, 1 / 8
"""A relative sweep takes this many parts of the states; each adds this share of its mean to d."""


class SparseRows(NamedTuple):
    """Rewards, and transitions in compressed sparse rows."""

    reward: Floats
    starts: NDArray[np.uint32]
    targets: NDArray[np.uint32]
    chances: Floats

    @classmethod
    def of(cls, mdp: MDP) -> "SparseRows":
        """The rows of a model's pairs, always in the same types, so that one compilation serves."""
        rows = mdp.transition
        reward, chances = (np.require(x, np.float64, ("C", "W")) for x in (mdp.reward, rows.data))
        starts, targets = (np.require(x, np.int32, ("C", "W")) for x in (rows.indptr, rows.indices))
        return cls(reward, starts.view(np.uint32), targets.view(np.uint32), chances)

    @classmethod
    def room_for_a_policy(cls, mdp: MDP, precision: DTypeLike) -> "SparseRows":
        """Room for a row per state. The part that is never written takes no memory."""
        starts, entries = np.zeros(mdp.size + 1, np.uint32), mdp.transition.nnz
        reward, chances = np.empty(mdp.size, precision), np.empty(entries, precision)
        return cls(reward, starts, np.empty(entries, np.uint32), chances)


@compiled(error_model="numpy")
def back_up(rows: SparseRows, gamma: float, values: Floats, out: Floats) -> None:
    """Fill `out` with r + γPV.

    A block's values are fetched in one flat loop, so that many cache misses are served at once.
    """
    reward, starts, targets, chances = rows
    terms = np.empty(0, out.dtype)
    for first in range(0, len(out), _BLOCK):
        stop, opening = min(first + _BLOCK, len(out)), starts[first]
        wanted, weights = targets[opening : starts[stop]], chances[opening : starts[stop]]
        if len(wanted) > len(terms):
            terms = np.empty(2 * len(wanted), out.dtype)
        for place in range(len(wanted)):
            terms[place] = weights[place] * values[wanted[place]]
        for row in range(np.uint32(first), np.uint32(stop)):
            mean = out.dtype.type(0)
            for entry in range(starts[row] - opening, starts[row + 1] - opening):
                mean += terms[entry]
            out[row] = reward[row] + gamma * mean


@compiled(error_model="numpy", fastmath={"reassoc", "nnan", "nsz"})
def relative_sweep(chain: SparseRows, values: Floats, drift: float) -> tuple[float, float]:
    """One sweep of relative value iteration, h ← r − d + γPh, in place and part by part.

    The drift d is what all values gain in a sweep. Gives the largest change, and a better d.
    """
    reward, starts, targets, chances = chain
    change, size = 0.0, len(values) // _PARTS + 1
    backed_up = np.empty(size, values.dtype)
    for first in range(0, len(values), size):
        part = values[first : first + size]
        rows = SparseRows(reward[first:], starts[first:], targets, chances)
        back_up(rows, 1.0, values, backed_up[: len(part)])
        total = 0.0
        for state in range(len(part)):
            step = backed_up[state] - drift - part[state]
            part[state] += step
            change, total = max(change, abs(step)), total + step
        drift += _DRIFT_STEP * total / len(part)
    return change, drift


@compiled(error_model="numpy")
def choose(bounds: Ints, q: Floats, best: Floats, choice: Ints) -> int:
    """Fill in each state's highest Q and the first pair with it. Gives how many choices changed."""
    changed = 0
    for state in range(len(best)):
        top, chosen = -np.inf, np.int64(-1)
        for pair in range(np.uint32(bounds[state]), np.uint32(bounds[state + 1])):
            chosen = np.int64(pair) if q[pair] > top else chosen
            top = max(top, q[pair])
        changed += chosen != choice[state]
        best[state], choice[state] = top if chosen >= 0 else 0.0, chosen
    return changed


@compiled(error_model="numpy")
def improve(
    rows: SparseRows,
    bounds: Ints,
    gamma: float,
    values: Floats,
    best: Floats,
    choice: Ints,
    step: int,
) -> float:
    """Give each state its best value, each action being repeated for as long as it stays put.

    `step` is 1 or −1, and `best` may be `values` itself. Gives the largest change beyond
    the rounding of the state's own value, so that a huge penalty does not blur the other states.
    """
    reward, starts, targets, chances = rows
    change = 0.0
    for place in range(len(values)):
        state = np.uint32(place if step > 0 else len(values) - 1 - place)
        top, chosen = -np.inf, np.int64(-1)
        for pair in range(np.uint32(bounds[state]), np.uint32(bounds[state + 1])):
            mean = stay = 0.0
            for entry in range(starts[pair], starts[pair + 1]):
                if targets[entry] == state:
                    stay += chances[entry]
                else:
                    mean += chances[entry] * values[targets[entry]]
            worth = (reward[pair] + gamma * mean) / (1 - gamma * stay)
            chosen = np.int64(pair) if worth > top else chosen
            top = max(top, worth)
        top = top if chosen >= 0 else 0.0
        change = max(change, abs(top - values[state]) - ROUNDING * abs(top))
        best[state], choice[state] = top, chosen
    return change


@compiled(error_model="numpy")
def make_room(rows: SparseRows, choice: Ints, chain: SparseRows) -> bool:
    """Give each state of `chain` room for its chosen row, and tell whether any row had to move."""
    filled, moved = np.int64(0), False
    for state, pair in enumerate(choice):
        filled += np.int64(rows.starts[pair + 1] - rows.starts[pair]) if pair >= 0 else np.int64(0)
        moved |= chain.starts[state + 1] != filled
        chain.starts[state + 1] = filled
    return moved


@compiled(error_model="numpy")
def follow(
    rows: SparseRows, gamma: float, choice: Ints, held: Ints, repeat: bool, chain: SparseRows
) -> float:
    """Write r and γP of each chosen pair into `chain`, unless it is the one `held` there already.

    With `repeat`, a step that stays put is folded into the others, as in `improve`. Gives the
    highest chance of ending among the rows written.
    """
    reward, starts, targets, chances = rows
    leak = 0.0
    for state, pair in enumerate(choice):
        if pair < 0:
            chain.reward[state], leak = 0.0, 1.0
        elif pair != held[state]:
            place, mass, stay = np.uint64(chain.starts[state]), 0.0, 0.0
            for entry in range(starts[pair], starts[pair + 1]):
                folded = repeat and targets[entry] == state
                mass, stay = mass + chances[entry], stay + folded * chances[entry]
                chain.targets[place] = targets[entry]
                chain.chances[place] = 0.0 if folded else gamma * chances[entry]
                place += np.uint64(1)
            if stay > 0:
                for entry in range(np.uint64(chain.starts[state]), place):
                    chain.chances[entry] /= 1 - gamma * stay
            chain.reward[state], held[state] = reward[pair] / (1 - gamma * stay), pair
            leak = max(leak, 1 - mass)
    return leak


@compiled(error_model="numpy")
def sweep(chain: SparseRows, values: Floats, step: int) -> float:
    """One step of a chain, in place. Gives the largest change."""
    reward, starts, targets, chances = chain
    change = 0.0
    for place in range(len(values)):
        state = np.uint32(place if step > 0 else len(values) - 1 - place)
        worth = reward[state]
        for entry in range(starts[state], starts[state + 1]):
            worth += chances[entry] * values[targets[entry]]
        change = max(change, abs(worth - values[state]))
        values[state] = worth
    return change

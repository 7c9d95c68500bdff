"""R-max and posterior sampling, as samplers on the counted model with the problem's abstractions.

Both replace a share w of each pair's estimate by an ending that is worth u. For R-max, w is 1 until
the pair has m samples, and u is the highest return that the rewards seen allow. For posterior
sampling, the outcomes' chances and w are drawn from a Dirichlet posterior with one pseudo-count for
w, and u uniformly between the lowest and the highest return. Both plan again as the samples grow by
5%, and try an untried action first. Their policy is LSPI's, from their samples.
"""

from functools import partial

import numpy as np
from scipy.sparse import csr_array

from ohrl.dynamics.counted import count_model
from ohrl.dynamics.reachable import reachable_model
from ohrl.logs.counts import Counts
from ohrl.model.mdp import MDP
from ohrl.model.solve import solve


def _planned(log, rng, known):
    """For each state's labels: the actions' values and their abstract pairs."""
    counts, gamma = Counts.of(log), min(log.problem.gamma, 0.999)
    model = count_model(counts)[0]
    low, high = np.array([log.reward.min(initial=0), max(log.reward.max(), 1)]) / (1 - gamma)
    n = model.samples
    share, worth = 1.0 * (n < (known or 0)), np.full(len(n), high)
    if known is None:
        share, worth = rng.beta(1, np.maximum(n, 1e-9)), rng.uniform(low, high, len(n))
        noise = np.sqrt(model.squares) / model.count * rng.normal(size=len(model.count))
        vars(model)["reward"], chance = model.reward + noise, rng.gamma(model.count)
        vars(model)["probability"] = chance / np.bincount(model.pair, chance)[model.pair]
    reach = reachable_model(model, counts.states[counts.ongoing])
    state, action = np.nonzero(reach.candidates)
    pair = reach.abstract_pairs[state, action]
    tried = np.flatnonzero(pair >= 0)
    kept = csr_array(
        (1 - share[pair[tried]], (tried, np.arange(len(tried)))), (len(pair), len(tried))
    )
    reward = share[pair] * worth[pair] + kept @ reach.mdp.reward
    q = np.full(reach.candidates.shape, -np.inf)
    q[state, action] = solve(MDP(state, action, reward, kept @ reach.mdp.transition), gamma).q
    rows = zip(q, reach.abstract_pairs, strict=True)
    return dict(zip(log.problem.space.frame(reach.states).rows(), rows, strict=True))


def _sample(walk, rng, known):
    plan, since, due = {}, set(), 1
    for time, state in enumerate(walk):
        if time >= due:
            plan, since, due = _planned(walk.log(), rng, known), set(), 1.05 * time + 3
        q, pairs = plan.get(
            state.values, (np.zeros(len(state.allowed)), -np.ones(len(state.allowed)))
        )
        q = np.where(state.allowed, q, -np.inf)
        for action in np.flatnonzero(state.allowed & (pairs < 0)):
            q[action] = -1e300 if (state, action) in since else np.inf
        best = np.flatnonzero(q == q.max())
        walk.take(action := int(rng.choice(best)), 1 / len(best))
        since.add((state, action))


def r_max(known):
    return partial(_sample, known=known)


posterior_sampling = partial(_sample, known=None)

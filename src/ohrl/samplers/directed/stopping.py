"""When more samples are unlikely to help.

Sampling stops once all of these hold:

1. No prize is likely to be hidden: the discounted chance of reaching a pair where one would not
   have shown (`surprise`) is at most 1% for each 500 samples so far. The bar eases as samples
   grow, because the tries that are still lacking have then proved dear. A plan that does not
   cover every state that the model reaches never passes.
2. The *expected loss* is at most `LOSS`: the mean loss of the fitted policy in Bayesian bootstrap
   replicates of the model (Rubin 1981). That is the expected value of perfect information.
3. The policy from the first half of the samples loses at most twice that. This catches outcomes and
   structure that are still coming to light, of which the bootstrap knows nothing.
4. The policy that `fit` would give, which uses an action only where the log covers it, loses at
   most `LOSS` too.

Losses are shares of what the best policy gains over a random one. This is no guarantee: an outcome
too rare to have been seen can still matter.
"""

import numpy as np

from ohrl.dynamics.factored.fitting import Steps
from ohrl.samplers.directed.plan import OptimisticPlan, RandomisedPlan

LOSS = 0.01
_REPLICATES = 20
_PATIENCE = 50_000
"""The chance of a hidden prize that is tolerated is the number of samples over this."""


def settled(plan: OptimisticPlan | RandomisedPlan, steps: Steps) -> bool:
    """Whether the samples are enough, given a plan that has just been made from them."""
    if may_hide_a_prize(plan, steps):
        return False
    if _loss_from_half(plan, steps) > 2 * LOSS or expected_loss(plan, steps, LOSS) > LOSS:
        return False
    return plan.solved.loss_of(steps.cautious_model()) <= LOSS


def doubt(plan: OptimisticPlan | RandomisedPlan, steps: Steps) -> str:
    """What may still be lost, in a sentence."""
    if not np.ptp(steps.log.reward) and not steps.log.terminated.any():
        return "every sample paid the same, so nothing can be said of what may still be lost"
    if isinstance(plan, OptimisticPlan) and plan.solved.partial:
        return "the model has too many states to say what may still be lost"
    loss = max(expected_loss(plan, steps), _loss_from_half(plan, steps) / 2)
    said = f"the policy may still lose about {loss:.1%} of the gain over random actions"
    hidden = ", and some actions are too little tried to rule out a larger prize"
    return said + hidden * may_hide_a_prize(plan, steps)


def _loss_from_half(plan: OptimisticPlan | RandomisedPlan, steps: Steps) -> float:
    half = Steps(steps.log.beginning(-(-len(steps.log) // 2)), earlier=steps.abstractions)
    return plan.solved.loss_of(half.model())


def expected_loss(plan: OptimisticPlan | RandomisedPlan, steps: Steps, enough: float = 1) -> float:
    """The bootstrap's estimate. It returns early once that is sure to pass `enough`."""
    rng, loss = np.random.default_rng(len(steps.log)), 0.0
    for _ in range(_REPLICATES):
        if loss <= enough:
            replicate = steps.model(emphasis=rng.exponential(size=len(steps.log)))
            loss += plan.solved.loss_in(replicate) / _REPLICATES
    return loss


def may_hide_a_prize(plan: OptimisticPlan | RandomisedPlan, steps: Steps) -> bool:
    """Whether some action within reach has too few tries to rule one out."""
    return plan.hidden_prize(bar := len(steps.log) / _PATIENCE) > bar

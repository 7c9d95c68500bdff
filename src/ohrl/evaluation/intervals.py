"""Confidence intervals for a mean."""

import numpy as np
from scipy.special import gammaincinv, ndtri, stdtrit

from ohrl.arrays import Floats


def interval(values: Floats, most: float = np.inf) -> tuple[Floats, Floats, Floats]:
    """The mean over the first axis, with Student's 95% interval; NaN where there is none.

    The interval stops at `most`, which no true mean can exceed.
    """
    n = len(values)
    with np.errstate(invalid="ignore"):
        mean = values.mean(axis=0)
        reach = stdtrit(n - 1, 0.975) * values.std(axis=0, ddof=1) / np.sqrt(n) if n > 1 else np.nan
        return mean, mean - reach, np.minimum(mean + reach, most)


def margin(deviations: Floats, repeats: Floats, variance: float, unseen: float) -> float:
    """How far a sum may lie above its estimate, at the 97.5% level.

    This is the Bayesian bootstrap with one more observation at the extreme (Gaffke 2005), through
    the gamma distribution with the same three moments (as in Fay and Feuer 1997). On yes-or-no
    outcomes it is close to Clopper and Pearson's limit, and on many rows to the normal one.

    Args:
        deviations: What each independent unit adds to the sum, less its expected share.
        repeats: How many alike each unit stands for.
        variance: Any further variance.
        unseen: What one more observation would add, were it the highest possible.
    """
    scale = max(np.abs(deviations).max(initial=0), unseen, np.sqrt(variance))
    if not scale:
        return 0.0
    x, extreme = deviations / scale, unseen / scale
    each = x / repeats
    spread = np.sqrt(x @ each + variance / scale / scale + extreme**2)
    skew = 2 * (x @ each**2 + extreme**3) / spread**3
    if abs(skew) < 1e-3:
        return float(scale * (extreme + spread * ndtri(0.975)))
    shape = 4 / skew**2
    quantile = (gammaincinv(shape, 0.975 if skew > 0 else 0.025) - shape) * skew / 2
    return float(scale * (extreme + spread * quantile))


def small_sample_factor(units: float) -> float:
    """How much wider than the normal interval Student's is, from so many units; inf from one."""
    if units < 1.5:
        return np.inf
    return float(stdtrit(units - 1, 0.975) / ndtri(0.975) * np.sqrt(units / (units - 1)))


def kish(weights: Floats, repeats: Floats | float = 1.0) -> float:
    """The number of equal weights that would be as informative as these."""
    squares = float(np.sum(weights**2 / repeats))
    return float(weights.sum() ** 2 / squares) if squares else 0.0


def mean_interval(values: Floats) -> tuple[float, float, float]:
    """The mean of independent values, and the ends of a 95% interval that respects rare ones."""
    mean, count = float(values.mean()), len(values)
    if count < 2:
        return mean, -np.inf, np.inf
    deviations, factor = (values - mean) / count, small_sample_factor(count)
    below, above = (
        factor * margin(x, np.ones(count), 0, max(x.max(), 0)) for x in (-deviations, deviations)
    )
    return mean, mean - below, mean + above

"""Exceptions within a leaf: which inputs they depend on, and how far they stray from the leaf.

Problem: "east" mostly adds 1 to x, but not at a wall, and walls follow no pattern.
Model: a *context* is a leaf with values for some of the inputs. Each context draws its own
distribution from a prior that is centred on the leaf's, and is worth κ samples.
Method: start from all inputs, and drop each whose loss does not lower the marginal likelihood.
κ is averaged over a grid, through the intraclass correlation 1 / (1 + κ).
Guarantee: an input that matters comes to be kept as samples grow, and κ is finite. So predictions
tend to the plain counts, whatever the tree got wrong.
Source: empirical Bayes for hierarchical models (MacKay and Peto 1995).
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

from ohrl.arrays import Bools, Floats, Ints, group
from ohrl.dynamics.factored.inputs import Inputs, hashed, without

STRENGTHS = np.array([1e-3, 0.3, 1.5, 6, 30, 200, 3_000])
"""The grid of κ."""
_PRIOR = np.array([0.1, 0.05, 0.05, 0.1, 0.1, 0.1, 0.5])
_TIE = 1e-6
_ROUNDS = 10

Likelihood: TypeAlias = Callable[[Ints, Ints], Floats]
"""From a row of each context and each row's context, the log likelihood of each leaf and κ."""


def select(
    inputs: Inputs, leaf: Ints, starts: list[Bools], likelihood: Likelihood
) -> tuple[Bools, Floats]:
    """For each leaf, the columns that make its contexts, and its κ.

    The search runs from each set of columns in `starts`.
    """

    varying, leaves = (inputs != inputs[0]).any(axis=0), int(leaf.max()) + 1
    found = [
        _eliminate(inputs, leaf, np.tile(start & varying, (leaves, 1)), likelihood)
        for start in starts
    ]
    kept, fits = (np.array(part) for part in zip(*found, strict=True))
    best = np.argmax([evidence(each) for each in fits], axis=0), np.arange(leaves)
    return kept[best], 1 / (_posterior(fits[best]) @ (1 / (1 + STRENGTHS))) - 1


def typical_strength(fits: Floats) -> Floats:
    """The geometric mean of each leaf's κ under its posterior."""
    return np.asarray(np.exp(_posterior(fits) @ np.log(STRENGTHS)))


def own_strengths(fits: Floats, leaf: Ints) -> Floats:
    """A κ for each context, from its log likelihoods, since a few may stray where most do not.

    EM finds the share of each κ in each leaf. The result is the posterior's geometric mean.
    """
    likelihood = np.exp(fits - fits.max(axis=1, keepdims=True))
    members = csr_array((np.ones(len(leaf)), (leaf, np.arange(len(leaf)))))
    posterior = np.zeros(fits.shape)
    for _ in range(_ROUNDS):
        posterior = (members @ posterior + _PRIOR)[leaf] * likelihood
        posterior /= posterior.sum(axis=1, keepdims=True)
    return np.asarray(np.exp(posterior @ np.log(STRENGTHS)))


def _posterior(fits: Floats) -> Floats:
    return np.asarray(_PRIOR * np.exp(fits - evidence(fits)[:, None]))


def _eliminate(
    inputs: Inputs, leaf: Ints, kept: Bools, likelihood: Likelihood
) -> tuple[Bools, Floats]:
    """Try to drop each column once, in the order of what dropping it alone would gain."""
    keys, rows = hashed(inputs, kept[0], leaf), np.arange(len(leaf))
    columns, now = np.flatnonzero(kept[0]), likelihood(*group(keys))
    fewer = (without(keys, inputs[:, j], j) for j in columns)
    alone = np.array([evidence(likelihood(*group(each))) for each in fewer]).reshape(-1, len(kept))
    hopeful = (alone >= evidence(now) - _TIE).sum(axis=0).max()
    for dropped in columns[np.argsort(-alone, axis=0, kind="stable")[:hopeful]]:
        shorter = without(keys, inputs[rows, dropped[leaf]], dropped[leaf])
        better = evidence(then := likelihood(*group(shorter))) >= evidence(now) - _TIE
        kept[better, dropped[better]], now[better] = False, then[better]
        keys = np.where(better[leaf], shorter, keys)
    return kept, now


def evidence(fits: Floats) -> Floats:
    """Each leaf's log likelihood, averaged over κ."""
    most = fits.max(axis=1)
    return np.asarray(most + np.log(np.exp(fits - most[:, None]) @ _PRIOR))

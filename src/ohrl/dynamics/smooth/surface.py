"""The surface on which the logged states lie, as a sine and a cosine lie on a circle.

A model knows nothing of states off it, and small errors would carry a simulated path there. So
each simulated state is projected back, as in integrating a differential equation on a manifold.
The surface is where every quadratic vanishes that vanishes in all logged states.
"""

from dataclasses import dataclass

import numpy as np

from ohrl.arrays import Floats, Ints, States

_VANISHING = 1e-4
"""The root mean square of such a quadratic, where its coefficients have a norm of 1."""
_MOST_ROWS, _ROWS_A_TERM = 2_000, 3


@dataclass(frozen=True)
class Surface:
    """The points z where zᵀ F z = 0 for each F of `forms`. z is 1 and the standardised numbers."""

    variables: Ints
    centre: Floats
    spread: Floats
    forms: Floats

    @classmethod
    def of(cls, states: States, variables: Ints) -> "Surface":
        """The surface of those variables that take enough distinct values to show one."""
        states, count = states[:: len(states) // _MOST_ROWS + 1], len(variables)
        least = _ROWS_A_TERM * (count + 1) * (count + 2) // 2
        variables = np.array([j for j in variables if len(np.unique(states[:, j])) >= least], int)
        values = states[:, variables]
        centre, spread = values.mean(axis=0), values.std(axis=0)
        z = np.c_[np.ones(len(values)), (values - centre) / spread]
        first, second = np.triu_indices(z.shape[1])
        terms = z[:, first] * z[:, second]
        squares, vectors = np.linalg.eigh(terms.T @ terms / len(z))
        vanishing = squares < _VANISHING**2
        forms = np.zeros((vanishing.sum(), z.shape[1], z.shape[1]))
        forms[:, first, second] = vectors.T[vanishing] / 2
        return cls(variables, centre, spread, forms + forms.mT)

    def project(self, states: States) -> States:
        """Move the states, in place, by a damped Newton step toward each form's zeros in turn."""
        if len(self.forms):
            z = np.ones((len(states), len(self.variables) + 1))
            z[:, 1:] = (states[:, self.variables] - self.centre) / self.spread
            for form in self.forms:
                half_slope = z @ form
                value, normal = np.einsum("ij,ij->i", half_slope, z), 2 * half_slope[:, 1:]
                steepness = np.einsum("ij,ij->i", normal, normal) + np.abs(value) + 1e-12
                z[:, 1:] -= normal * (value / steepness)[:, None]
            states[:, self.variables] = self.centre + self.spread * z[:, 1:]
        return states

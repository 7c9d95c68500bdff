"""A small neural network in NumPy: two hidden layers, trained by Adam (Kingma and Ba 2015)."""

from itertools import pairwise

import numpy as np

from ohrl.dynamics.smooth.process import Singles

WIDTH = 64


class Network:
    """A multilayer perceptron whose weights are one flat array."""

    def __init__(self, inputs: int, outputs: int, weights: Singles | None = None) -> None:
        shapes = [(a + 1, b) for a, b in pairwise([inputs, WIDTH, WIDTH, outputs])]
        ends = np.cumsum([a * b for a, b in shapes])
        self.weights = np.zeros(ends[-1], np.float32) if weights is None else weights
        self._gradient, self._momentum, self._square = np.zeros((3, ends[-1]), np.float32)
        self.layers, self._gradients = (
            [
                part.reshape(shape)
                for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)
            ]
            for flat in (self.weights, self._gradient)
        )
        """Each layer's matrix, whose last row is the bias."""
        self._steps = 0

    @classmethod
    def random(cls, inputs: int, outputs: int, rng: np.random.Generator) -> "Network":
        """A network that is ready to train, and whose outputs are 0."""
        network = cls(inputs, outputs)
        for layer in network.layers[:-1]:
            layer[:] = rng.normal(size=layer.shape) * np.sqrt(2 / len(layer))
        return network

    def scaled(self, factor: float, shift: float) -> "Network":
        """A copy whose outputs are `factor` times these, plus `shift`."""
        copy = Network(len(self.layers[0]) - 1, self.layers[-1].shape[1], self.weights.copy())
        copy.layers[-1] *= factor
        copy.layers[-1][-1] += shift
        return copy

    def __call__(self, x: Singles) -> Singles:
        return self.activations(x)[-1]

    def activations(self, x: Singles) -> list[Singles]:
        """The input, each hidden layer, and the output."""
        found = [x]
        for layer in self.layers:
            x = x @ layer[:-1]
            x += layer[-1]
            found.append(x if layer is self.layers[-1] else np.maximum(x, np.zeros_like(x), out=x))
        return found

    def descend(self, activations: list[Singles], slope: Singles, rate: float) -> None:
        """Take a step against a loss, given its gradient in each row's outputs."""
        ones = np.ones(len(slope), np.float32)
        for k in reversed(range(len(self.layers))):
            self._gradients[k][:-1], self._gradients[k][-1] = activations[k].T @ slope, ones @ slope
            if k:
                slope = np.dot(slope, self.layers[k][:-1].T)  # `@` is slow for one column
                slope *= activations[k] > 0
        self._steps += 1
        self._gradient += 1e-12  # keeps the averages of dead units clear of slow subnormal numbers
        self._momentum += 0.1 * (self._gradient - self._momentum)
        self._square += 0.01 * (self._gradient**2 - self._square)
        rate *= (1 - 0.99**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        self.weights -= rate * self._momentum / (np.sqrt(self._square) + 1e-6)

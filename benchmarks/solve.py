"""Exact solving of a model's matrices, beside every method of QuantEcon and mdpsolver."""

import gc
import logging
import multiprocessing
import signal
import sys
from functools import cache, partial
from itertools import chain, product

import numpy as np

import ohrl
from benchmarks import shapes
from benchmarks.timing import by_turns, header, row, timed

TOLERANCE = 1e-9
"""What `ohrl.solve` works to, and so what the peers are asked for."""
AGREEMENT = 1e-6
MOST_RATIO = 20
"""A peer is stopped once it has taken this many times as long as ohrl."""
SWEEPS = (20, 10, 7, 5, 3, 100)
"""QuantEcon's modified policy iteration gets the best of these values of k. Its default is 20."""
SHAPES = (
    shapes.random_sparse,
    shapes.slippery_grid,
    shapes.rewarding_grid,
    shapes.icy_maze,
    shapes.random_search,
    shapes.long_chain,
    shapes.queue,
)


def quantecon_methods(mdp, gamma, others=("vi", "pi")):
    """By name, calls that give the values. Their loops are compiled beforehand."""
    from quantecon.markov import DiscreteDP

    def method(mdp, name, **options):
        problem = DiscreteDP(mdp.reward, mdp.transition, gamma, mdp.state, mdp.action)
        return lambda: problem.solve(name, epsilon=2 * TOLERANCE, max_iter=10**7, **options).v

    for name in ("mpi", *others):
        method(shapes.random_sparse(9), name)()
    tuned = [(f"QuantEcon mpi, k = {k}", method(mdp, "mpi", k=k)) for k in SWEEPS]
    return tuned + [(f"QuantEcon {name}", method(mdp, name)) for name in others]


def mdpsolver_methods(mdp, gamma):
    """The same for mdpsolver. Its `sor` at the default relaxation is its `gs`."""
    import mdpsolver

    def split(items, bounds):
        return list(map(items.__getitem__, map(slice, bounds[:-1].tolist(), bounds[1:].tolist())))

    def nested(entries):
        return split(split(entries.tolist(), mdp.transition.indptr), mdp.bounds)

    def method(algorithm, update):
        problem.solve(algorithm, TOLERANCE, update, makeFinalCheck=False, parallel=False)
        return problem.getValueVector()

    problem = mdpsolver.model()
    problem.mdp(
        discount=gamma,
        rewards=split(mdp.reward.tolist(), mdp.bounds),
        tranMatProbs=nested(mdp.transition.data),
        tranMatColumns=nested(mdp.transition.indices),
    )
    for algorithm in ("mpi", "vi", "pi"):
        for update in ("gs", "standard"):
            yield f"mdpsolver {algorithm}, {update}", partial(method, algorithm, update)


def within(seconds, work):
    """The result and CPU seconds of a call in a forked process, or None if it needs longer."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def child():
        signal.setitimer(signal.ITIMER_PROF, seconds)
        values, taken = timed(work)
        signal.setitimer(signal.ITIMER_PROF, 0)
        sender.send((np.asarray(values), taken))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return None
    finally:
        process.join()
        assert process.exitcode in (0, -signal.SIGPROF), "a peer failed"


def ours(mdp, gamma):
    """The values, from the same matrices that QuantEcon gets. Checking them counts."""
    return ohrl.solve((mdp.reward, mdp.transition, mdp.state, mdp.action), gamma)[
        "value"
    ].to_numpy()


def quickest(methods, values, limit):
    """The name, call and seconds of the quickest method that agrees, if one is within the limit."""
    best = None
    for name, work in methods:
        if result := within(best[2] if best else limit, work):
            if (gap := np.abs(result[0] - values).max()) > AGREEMENT:
                print(f"{name} is off by {gap:.0e}, and does not count", file=sys.stderr)
            elif not best or result[1] < best[2]:
                best = name, work, result[1]
    return best


@cache
def _compile():
    logging.getLogger("ohrl").setLevel(logging.WARNING)
    for shape in (shapes.slippery_grid, shapes.random_sparse):
        ours(shape(22_500), 0.9)


def race(mdp, gamma, methods):
    """Our seconds, the quickest peer's name and its seconds; None if every peer was stopped."""
    _compile()
    values, seconds = timed(ours, mdp, gamma)
    if not (best := quickest(methods, values, MOST_RATIO * seconds)):
        return seconds, None, None
    mine, theirs = by_turns([partial(ours, mdp, gamma), best[1]], 3)
    return mine, best[0], theirs


def headline(quick):
    """QuantEcon's other methods, and mdpsolver's, are slower on this model."""
    mdp = shapes.random_sparse(22_500 if quick else 1_000_000)
    for gamma in (0.9, 0.99):
        mine, peer, theirs = race(mdp, gamma, quantecon_methods(mdp, gamma, others=()))
        job = f"solving a random sparse model, {mdp.size:,} states, γ = {gamma}"
        yield job, f"{mine:.2f} s", f"{peer}, {theirs:.2f} s", f"{theirs / mine:.1f}× faster", "2×"


def main(quick: bool = False) -> None:
    gc.disable()  # or building mdpsolver's lists is slow
    header("40,000 states", "γ", "ohrl, s", "best peer", "peer, s", "times faster")
    for shape, gamma in product(SHAPES[: 2 if quick else None], (0.99, 0.999)):
        mdp = shape(40_000)
        methods = chain(quantecon_methods(mdp, gamma), mdpsolver_methods(mdp, gamma))
        mine, peer, theirs = race(mdp, gamma, methods)
        result = (f"{theirs:.2f}", f"{theirs / mine:.1f}") if peer else ("", f"over {MOST_RATIO}")
        row(shape.__name__.replace("_", " "), gamma, f"{mine:.2f}", peer or "all stopped", *result)

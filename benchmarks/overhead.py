"""What ohrl adds to a bare simulator loop, and to starting Python."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym

import ohrl
from benchmarks.timing import by_turns, command_seconds, header, row


def bare_loop(env, actions):
    env.reset(seed=0)
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()


def usual_loop(steps):
    """As Gymnasium's manual has it, with nothing kept."""
    env = gym.make("Taxi-v4", is_rainy=True)
    bare_loop(env, (env.action_space.sample() for _ in range(steps)))


def replay(actions):
    """Nothing but the environment's steps, on actions that were chosen beforehand."""
    bare_loop(gym.make("Taxi-v4", is_rainy=True, disable_env_checker=True), actions)


def collection(steps):
    with tempfile.TemporaryDirectory() as folder:
        log = ohrl.collect("taxi", steps, sampler="polled", out=Path(folder) / "log.parquet")
    assert len(log) == steps


def main(quick=False):
    steps, repeats = (20_000, 2) if quick else (100_000, 5)
    actions = ohrl.collect("taxi", steps, sampler="polled").action.tolist()
    jobs = [partial(collection, steps), partial(usual_loop, steps), partial(replay, actions)]
    ours, *theirs = by_turns(jobs, repeats)
    header(f"{steps:,} Taxi steps", "steps a second", "ohrl's share of that rate")
    names = [
        "polled collection, saved to Parquet",
        "the bare Gymnasium loop",
        "the same, replaying ready-made actions",
    ]
    for name, seconds in zip(names, [ours, *theirs], strict=True):
        row(name, f"{steps / seconds:,.0f}", f"{seconds / ours:.0%}")

    commands = [
        (Path(sys.executable).with_name("ohrl"), "--help"),
        (sys.executable, "-c", "import numpy"),
    ]
    ours, theirs = by_turns(commands, 2 * repeats, lambda words: command_seconds(*words))
    header("`ohrl --help`", '`python -c "import numpy"`', "ratio")
    row(f"{ours:.3f} s", f"{theirs:.3f} s", f"{ours / theirs:.1f}×")

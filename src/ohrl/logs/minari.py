"""Local Minari datasets, as tables with a log's default columns.

Observations become states as a simulator's do, and action i is the problem's `actions[i]`.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ohrl.arrays import Ints, spans
from ohrl.errors import InputError, at
from ohrl.logs.log import side_by_side
from ohrl.problem.problem import Problem
from ohrl.tables.sheets import Sheet
from ohrl.tables.sources import minari_folder
from ohrl.tables.table import Table


def is_minari(source: object) -> bool:
    """Whether this is a `MinariDataset`, or the folder of one."""
    if isinstance(source, Path):
        return source.is_dir() and minari_folder(source) is not None
    return type(source).__name__ == "MinariDataset"


def minari_table(source: Any, problem: Problem) -> Table:
    """A row for each transition, numbered through all the episodes."""
    from ohrl.problem.observations import reader

    with _opened(source) as dataset:
        if problem.env is not None and problem.env.observe is not None:
            raise InputError(
                "`observe` needs a live simulator; declare the raw observation instead"
            )
        read = reader(dataset.observation_space, problem.space.observed)
        episodes = list(dataset.iterate_episodes())
        if not episodes:
            raise InputError("the dataset has no episodes")
        lengths = np.array([len(episode.rewards) for episode in episodes])
        seen = np.array([_length(episode.observations) for episode in episodes])
        if not np.isin(seen - lengths, (0, 1)).all():
            raise InputError(
                "an episode must have an observation for each action, and at most one more"
            )
        states = _states(_stacked([episode.observations for episode in episodes]), read, problem)
        step = {
            name: np.concatenate([getattr(episode, name) for episode in episodes])
            for name in ("actions", "rewards", "terminations", "truncations")
        }
        action = _actions(dataset.action_space, step["actions"], problem)
        masks = _masks(dataset.action_space, episodes, problem)
    time, before = spans(0 * lengths, lengths), spans(np.cumsum(seen) - seen, lengths)
    after = pl.Series(before + 1).set(pl.Series(time + 1 == np.repeat(seen, lengths)), None)
    columns = [
        *states[before],
        action,
        pl.Series("reward", step["rewards"].ravel()),
        *(column.gather(after).alias(f"next_{column.name}") for column in states),
        pl.Series("terminated", step["terminations"].ravel()),
        pl.Series("truncated", step["truncations"].ravel()),
        pl.Series("episode", np.repeat([episode.id for episode in episodes], lengths)),
        pl.Series("time", time),
        *masks,
    ]
    return Table(_name(source), Sheet(side_by_side(columns), range(1, len(before) + 1)))


def _length(observations: Any) -> int:
    """The number of an episode's observations, however they nest."""
    while isinstance(observations, dict | tuple):
        observations = (
            next(iter(observations.values())) if isinstance(observations, dict) else observations[0]
        )
    return len(observations)


def _masks(space: Any, episodes: list[Any], problem: Problem) -> list[pl.Series]:
    """The columns `mask_<action>` and `next_mask_<action>`, if `infos` has every action mask."""
    before, after = [], []
    for episode in episodes:
        if "action_mask" not in (episode.infos or {}):
            return []
        mask, steps = np.asarray(episode.infos["action_mask"], dtype=bool), len(episode.rewards)
        if mask.shape not in ((steps, space.n), (steps + 1, space.n)):
            raise InputError("`action_mask` must have a row for each observation")
        if len(mask) == steps:  # recorded before each step or, if the actions break that, after it
            taken = np.ravel(episode.actions) - space.start
            early = mask[np.arange(steps), taken].all()
            mask = np.pad(mask, ((0, 1) if early else (1, 0), (0, 0)), constant_values=True)
        before.append(mask[:-1])
        after.append(mask[1:])
    actions = problem.actions if problem.actions_declared else space.start + np.arange(space.n)
    return [
        pl.Series(f"{prefix}_{action}", column)
        for prefix, masks in (("mask", before), ("next_mask", after))
        for action, column in zip(actions, np.concatenate(masks).T, strict=True)
    ]


def minari_variables(source: Any) -> dict[str, str]:
    """A name and a type of variable for each value of an observation."""
    with _opened(source) as dataset:
        space = dataset.observation_space
        if type(space).__name__ == "Dict":
            return {name: types[0] for name in space if len(types := _types(space[name])) == 1}
        types = _types(space)
    return {"state" if len(types) == 1 else f"x{j}": declared for j, declared in enumerate(types)}


def _types(space: Any) -> list[str]:
    if type(space).__name__ == "Tuple":
        return [declared for part in space for declared in _types(part)]
    declared = "number" if space.dtype is not None and space.dtype.kind == "f" else "category"
    return [declared] * int(np.prod(space.shape or ()))


def _name(source: Any) -> str:
    return str(source if isinstance(source, Path) else source.id)


@contextmanager
def _opened(source: Any) -> Iterator[Any]:
    with at(_name(source)):
        try:
            yield (
                _load(folder)
                if isinstance(source, Path) and (folder := minari_folder(source))
                else source
            )
        except InputError:
            raise
        except ImportError as error:
            raise InputError(f"install ohrl with its `minari` extra ({error})") from None
        except (OSError, KeyError, ValueError, AssertionError, TypeError) as error:
            raise InputError(f"the Minari dataset is damaged or cut off: {error!r}") from error


def _load(folder: Path) -> Any:
    from minari import MinariDataset

    # Without the spaces, Minari would import and run whatever environment the file names.
    if not {"observation_space", "action_space"} <= set(
        json.loads((folder / "metadata.json").read_bytes())
    ):
        raise InputError("metadata.json does not give the spaces; save the dataset again with them")
    return MinariDataset(folder)


def _stacked(parts: list[Any]) -> Any:
    """All episodes' observations, with dicts and tuples kept as they nest."""
    if isinstance(parts[0], dict):
        return {key: _stacked([part[key] for part in parts]) for key in parts[0]}
    if isinstance(parts[0], tuple):
        return tuple(_stacked(list(column)) for column in zip(*parts, strict=True))
    return np.concatenate(parts)


def _states(observations: Any, read: Any, problem: Problem) -> pl.DataFrame:
    """Each observation's values. A single number is read once, however often it occurs."""
    names, place = problem.space.observed.names, None
    if isinstance(observations, dict):
        observations = {name: observations[name] for name in names}
    elif isinstance(observations, np.ndarray) and observations.ndim == 1:
        observations, place = np.unique(observations, return_inverse=True)
    rows = [read(observation) for observation in _each(observations)]
    columns = zip(names, zip(*rows, strict=True), strict=True)
    frame = pl.DataFrame([pl.Series(name, values, strict=False) for name, values in columns])
    return frame if place is None else frame[place]


def _each(observations: Any) -> Iterator[Any]:
    if isinstance(observations, dict):
        return (
            dict(zip(observations, row, strict=True)) for row in _each(tuple(observations.values()))
        )
    if isinstance(observations, tuple):
        return zip(*map(_each, observations), strict=True)
    return (observation for observation in observations)


def _actions(space: Any, actions: Ints, problem: Problem) -> pl.Series:
    if type(space).__name__ != "Discrete":
        raise InputError(f"actions must be Discrete, not {space}")
    if not problem.actions_declared:
        return pl.Series("action", actions.ravel())
    if space.n != len(problem.actions):
        raise InputError(f"it has {space.n} actions, and the problem lists {len(problem.actions)}")
    if not all(map(space.contains, np.unique(actions))):
        raise InputError(f"it holds an action outside {space}")
    return problem.actions.column("action", actions.ravel() - space.start)

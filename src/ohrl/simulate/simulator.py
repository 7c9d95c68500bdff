"""A Gymnasium environment, seen through a problem: states in the user's terms, with their rules."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from math import isfinite
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from ohrl.arrays import Bools
from ohrl.blame import blame, user_code
from ohrl.errors import InputError, at
from ohrl.problem.labels import Label, as_label
from ohrl.problem.observations import reader
from ohrl.problem.problem import Availability, Problem
from ohrl.simulate.actions import action_mask, space_actions
from ohrl.simulate.loading import function, opened

_MASK = "action_mask"
_MOST_REMEMBERED_LABELS = 500


@dataclass(eq=False, slots=True)
class State:
    """A state that the simulator has been in. A discrete state is the same object every time."""

    values: tuple[Label, ...]
    """In declared order."""
    mask: tuple[bool, ...] | None
    availability: Availability
    """Of this state alone; states in which the same conditions hold share the object."""
    terminal: bool
    allowed: list[bool]
    stuck: bool
    """No action is allowed."""
    position: int = -1
    """Its place in the buffer, once a sample has used it."""

    @property
    def offered(self) -> Bools | None:
        """The mask as a batch of one."""
        return None if self.mask is None else np.array([self.mask])


class Simulator:
    """A problem's environment. Use it as a context, which closes what it made."""

    def __init__(self, problem: Problem) -> None:
        if (spec := problem.env) is None:
            raise InputError(f"the problem {problem.name!r} has no simulator; add an [env] table")
        with ExitStack() as stack:
            self.env = env = stack.enter_context(opened(spec))
            with at("[env] observe"):
                self._observe = function(spec.observe, spec.folder) if spec.observe else None
            with at("[env]"):
                self.problem = self._known = problem = _with_actions(problem, env.action_space)
                self._actions = space_actions(env.action_space, problem.actions)
                space = problem.space.observed
                self._read = self._observed if spec.observe else reader(self.observations, space)
            self._mask_source = _mask_source(env, spec.action_mask)
            self._closing = stack.pop_all()
        self.time = 0
        """The steps taken in this episode."""
        self.noise: tuple[Label, ...] = ()
        """What the last step revealed of the problem's noise; None for what it did not."""
        self._discrete, self._horizon = problem.space.discrete, problem.horizon
        self._plain_actions = isinstance(env.action_space, spaces.Discrete)
        self._by_observation = isinstance(self.observations, spaces.Discrete) and not (
            spec.observe or self.masked or problem.horizon
        )
        self._states: dict[Any, State] = {}
        self._step = env.step

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    @property
    def observations(self) -> spaces.Space[Any]:
        """The environment's observation space."""
        return self.env.observation_space

    @property
    def masked(self) -> bool:
        """Whether the simulator says in each state which actions it offers."""
        return self._mask_source is not None

    @property
    def time_limit(self) -> int | None:
        """The most steps in an episode, by the problem's horizon and any `TimeLimit` wrapper."""
        wrappers = [x for x in layers(self.env) if isinstance(x, gym.wrappers.TimeLimit)]
        limits = [self._horizon, *(wrapper._max_episode_steps for wrapper in wrappers)]
        return min(filter(None, limits), default=None)

    def reset(self, seed: int | None = None) -> State:
        """Start an episode."""
        with user_code("the simulator failed in reset"):
            result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple | list) and len(result) == 2 and _is_info(result[1])):
            raise InputError(f"the simulator's reset must return (observation, info): {result!r}")
        self.time = 0
        with at("the simulator's reset"):
            return self._state(*result, over=False)

    def step(self, action: int) -> tuple[State, float, bool, bool]:
        """The next state, the reward, and whether the episode terminated or was truncated."""
        taken = self._actions[action]
        try:
            result = self._step(taken if self._plain_actions else deepcopy(taken))
        except (Exception, SystemExit) as error:
            blame("the simulator failed in step", error)
            raise
        try:
            observation, reward, ended, cut, info = result
            reward, ended, cut = float(reward), bool(ended), bool(cut)
        except (TypeError, ValueError):
            observation, reward, ended, cut, info = _checked_step(result)
        if not isfinite(reward):
            raise InputError(f"the simulator gave the reward {reward}; it must be finite")
        self.time += 1
        known = self._by_observation and observation.__hash__ and self._states.get(observation)
        if not known or self.problem.noise:
            with at("the simulator's step"):
                known = known or self._state(observation, info, over=ended)
                self.noise = tuple([_revealed(info, name) for name in self.problem.noise])
        return known, reward, ended or known.terminal, cut

    def shown(self, observation: Any, info: Any, time: int) -> State:
        """The state that an observation shows, where someone else steps the environment."""
        self.time = time
        return self._state(observation, info, over=False)

    def space_action(self, action: int) -> Any:
        """The action as the environment's `step` takes it."""
        return deepcopy(self._actions[action])

    def _state(self, observation: Any, info: Any, over: bool) -> State:
        """The state that an observation shows. Once the episode is `over`, no mask is needed."""
        values = (*self.values(observation), *[self.time] * bool(self._horizon))
        mask = self._mask(observation, info, over) if self._mask_source else None
        if not self._discrete:
            return self.described(values, mask)
        key = int(np.asarray(observation).item()) if self._by_observation else (values, mask)
        if key not in self._states:
            self._states[key] = self.described(values, mask)
        return self._states[key]

    def described(self, values: tuple[Label, ...], mask: tuple[bool, ...] | None = None) -> State:
        """The state with these values, and what the rules say there."""
        problem, states = self._known, np.zeros((1, len(values)))
        if len(problem.conditions):
            problem, states = problem.encode([values])
            if sum(problem.space.sizes) < _MOST_REMEMBERED_LABELS:
                self._known = problem
        availability = problem.availability(states, None if mask is None else np.array([mask]))
        allowed = availability.allowed[0].tolist()
        return State(
            values, mask, availability, bool(availability.terminal[0]), allowed, not any(allowed)
        )

    def values(self, observation: Any) -> list[Label]:
        """An observation's values, in declared order."""
        try:
            return self._read(observation)
        except (TypeError, ValueError, LookupError) as error:
            if isinstance(error, InputError) or self._observe or observation in self.observations:
                raise
            raise InputError(
                f"the observation {observation!r} lies outside its space, {self.observations}"
            ) from error

    def stuck(self, state: State) -> InputError:
        """The error for a state in which the episode goes on, though no action is allowed."""
        problem, states = self.problem.encode([state.values])
        return problem.stuck(states[0])

    def _observed(self, observation: Any) -> list[Label]:
        assert self._observe is not None
        space = self.problem.space.observed
        with user_code("your `observe` function failed"):
            state = self._observe(self.env, observation)
        with at("`observe`"):
            values = space.values_of(state)
            return [variable.checked(value) for variable, value in zip(space, values, strict=True)]

    def _mask(self, observation: Any, info: Any, over: bool) -> tuple[bool, ...]:
        assert self._mask_source is not None
        if (given := self._mask_source(observation, info, over)) is not None:
            return self.mask_from(given)
        if not over:
            raise InputError(f"[env] has action_mask = true, but `info` has no {_MASK!r}")
        return (False,) * len(self._actions)

    def mask_from(self, given: Any) -> tuple[bool, ...]:
        """A flag for each action, from a mask in the simulator's form."""
        return action_mask(given, self.env.action_space, self._actions)

    def present_mask(self) -> Any:
        """What `action_masks()` says of the simulator's present state; None if it has none."""
        return _asked(self.env) if self.env.has_wrapper_attr("action_masks") else None


def layers(env: gym.Env[Any, Any]) -> Iterator[gym.Env[Any, Any]]:
    """An environment's wrappers from the outside in, and then the environment itself."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from layers(env.env)


def _with_actions(problem: Problem, space: spaces.Space[Any]) -> Problem:
    """The problem, with a `Discrete` space's numbers as its actions if it declares none."""
    if problem.actions_declared or not isinstance(space, spaces.Discrete):
        return problem
    return problem.replace().extended({}, range(space.start, space.start + space.n))


def _mask_source(env: Any, wanted: bool | None) -> Callable[[Any, Any, bool], Any] | None:
    """A function from an observation, its info and whether the episode is over, to the mask."""
    if wanted is False:
        return None
    if env.has_wrapper_attr("action_masks"):
        return lambda _observation, _info, over: None if over else _asked(env)
    if isinstance(env.observation_space, spaces.Dict) and _MASK in env.observation_space.spaces:
        return lambda observation, _info, _over: observation[_MASK]
    return (lambda _observation, info, _over: (info or {}).get(_MASK)) if wanted else None


def _asked(env: gym.Env[Any, Any]) -> Any:
    masks = env.get_wrapper_attr("action_masks")
    with user_code("the simulator failed in action_masks"):
        return masks() if callable(masks) else masks


def _is_info(info: object) -> bool:
    return info is None or isinstance(info, Mapping)


def _revealed(info: Any, name: str) -> Label:
    value: Any = (info or {}).get(name)
    with at(f"info[{name!r}]"):
        return as_label(np.asarray(value).item() if np.size(value) == 1 else value)


def _checked_step(result: Any) -> tuple[Any, float, bool, bool, Any]:
    """What `step` returned, with a reward in an array unpacked; or an error naming the fault."""
    if not isinstance(result, tuple | list) or len(result) != 5:
        raise InputError(
            "the simulator's step must return (observation, reward, terminated, truncated, info), "
            f"not {result!r}"
        )
    observation, reward, *flags, info = result
    if np.size(reward) != 1 or isinstance(reward, Mapping):
        raise InputError(
            f"the simulator's reward has several parts, {reward!r}, and ohrl maximises one number; "
            "combine them, for example with gymnasium.wrappers.TransformReward"
        )
    try:
        ended, cut = map(bool, flags)
        return observation, float(np.asarray(reward).item()), ended, cut, info
    except (TypeError, ValueError):
        raise InputError(
            "the simulator's step must give a number as its reward, and then true or false twice; "
            f"not {(reward, *flags)!r}"
        ) from None

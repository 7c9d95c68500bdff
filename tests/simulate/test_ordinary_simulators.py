"""Simulators as people write them are honoured, or refused with the cause."""

import itertools
import logging
import random
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text import FrozenLakeEnv

import ohrl
from ohrl.blame import UserCodeError
from ohrl.evaluation.simulated import simulate
from ohrl.simulate import simulator as simulator_module

LAKE = {"gamma": 0.9, "state": {"s": "category"}, "env": "FrozenLake-v1"}


class Ring(gym.Env):
    """Action 1 moves on through three states. A step pays its action."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.s = 0
        return self.s, {}

    def step(self, action):
        self.s = (self.s + action) % 3
        return self.s, action, False, False, {"push": action + 5}


def ring(env=Ring, **more):
    return ohrl.Problem(**{"gamma": 0.5, "state": {"s": [0, 1, 2]}, "env": env} | more)


def changed(**members):
    return type("Changed", (Ring,), members)


def made_with(**makers):
    return changed(__init__=lambda self: vars(self).update({k: f() for k, f in makers.items()}))


@pytest.mark.parametrize(
    "env",
    [
        ohrl.Env("FrozenLake-v1", {"map_name": None}),
        made_with(prices=lambda: np.random.default_rng().random(3)),
        made_with(goal=lambda: random.randrange(1000)),
        made_with(town=lambda: type("Town", (), {"__init__": roads})()),
    ],
)
def test_a_task_that_is_drawn_when_the_simulator_is_made_is_asked_about(env):
    with pytest.raises(ohrl.InputError, match="anew each time"):
        ohrl.run(ring(env, state={"s": "category"}), 20)


def roads(town):
    town.roads = {0: random.random()}


@pytest.mark.parametrize(
    "env",
    [
        made_with(s=lambda: random.randrange(3), rng=np.random.default_rng),
        made_with(started=time.time_ns, number=itertools.count().__next__),
        made_with(name=lambda: str(random.random()), rngs=lambda: [random.Random()]),
        ohrl.Env(made_with(port=random.random), same_task=True),
    ],
)
def test_start_states_clocks_names_and_generators_are_no_task(env):
    assert len(ohrl.collect(ring(env), 5)) == 5


@pytest.mark.parametrize(
    ("space", "value", "labels", "expected"),
    [
        (spaces.Box(1, 3, (1,), int), 1, [1, 2, 3], 1),
        (spaces.Box(1, 3, (1,), int), 3, ["low", "mid", "high"], "high"),
        (spaces.Box(-1, 1, (1,), int), 0, "-1..1", 0),
        (spaces.Box(-1, 1, (1,), int), -1, ["down", "flat", "up"], "down"),
        (spaces.Box(0, 100, (1,), int), 1, [1, 2, 3], 1),
        (spaces.Box(0, 2, (1,), int), 1, [10, 20, 30], 20),
        (spaces.Box(1, 3, (1,)), 2, "1..3", 2),
        (spaces.Box(0, 1, (1,)), 1, [0, 0.1, 1], 1),
        (spaces.Box(0, 1, (1,)), 0.1, [0, 0.1, 1], 0.1),
        (spaces.MultiBinary(1), 1, [True, False], True),
    ],
)
def test_a_box_is_not_shifted(space, value, labels, expected):
    seen = np.array([value], space.dtype)
    env = changed(
        observation_space=space,
        reset=lambda *_, **__: (seen, {}),
        step=lambda *_: (seen, 0, False, False, {}),
    )
    assert ohrl.collect(ring(env, state={"s": labels}), 1).frame()["s"].item() == expected


class Masked(Ring):
    def action_masks(self):
        return [True, self.s < 2]

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


def in_observation():
    env = Masked()
    space = spaces.Dict(s=env.observation_space, action_mask=spaces.MultiBinary(2))
    shown = gym.wrappers.TransformObservation(
        env, lambda s: {"s": s, "action_mask": env.action_masks()}, space
    )
    shown.has_wrapper_attr = lambda name: False
    return shown


@pytest.mark.parametrize("env", [Masked, lambda: gym.Wrapper(Masked()), in_observation])
def test_a_mask_is_honoured_unasked(env):
    run = ohrl.run(ring(env), 50, episodes=1)
    assert run.trial.simulated.value == pytest.approx(1.5)
    assert run.policy.act({"s": 2}) == 0


def test_a_time_limit_wrapped_by_hand_is_honoured():
    log = ohrl.collect(ring(lambda: gym.wrappers.TimeLimit(Ring(), 12_000)), 12_001, sampler="flat")
    assert np.bincount(log.episode).tolist() == [12_000, 1]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"step": lambda *_: (0, np.ones(2), False, False, {})}, "reward has several parts"),
        ({"step": lambda *_: (0, {"cost": 1}, False, False, {})}, "reward has several parts"),
        ({"step": lambda *_: (0, 1, False, {})}, "terminated, truncated, info"),
        ({"step": lambda *_: (7, 1, False, False, {})}, "step: s: 7 is no position"),
        ({"step": lambda *_: ((0, 1), 1, False, False, {})}, "outside its space"),
        ({"reset": lambda *_, **__: 0}, r"must return \(observation, info\)"),
    ],
)
def test_what_no_simulator_may_return_is_named(members, message):
    with pytest.raises(ohrl.InputError, match=message) as caught:
        ohrl.collect(ring(changed(**members)), 5)
    assert "failed" not in str(caught.value)


def test_arrays_of_one_number_are_numbers():
    env = changed(step=lambda *_: (np.array(1), np.array([2.0]), np.array([False]), False, {}))
    assert ohrl.collect(ring(env), 5).reward.tolist() == [2] * 5


@pytest.mark.parametrize("terminal", ["s = 15", "s IN (5, 7, 11, 12, 15)", "s >= 15"])
def test_a_terminal_condition_on_a_category(terminal):
    assert ohrl.run(ohrl.Problem(**LAKE, terminal=terminal), 600, episodes=2).trial.exact


def test_a_problem_may_be_given_by_its_file_everywhere(tmp_path):
    path = tmp_path / "lake.toml"
    path.write_text('gamma = 0.9\nstate.s = "category"\nenv.id = "FrozenLake-v1"')
    optimum = ohrl.Yardstick(ohrl.Problem(**LAKE)).optimum
    assert ohrl.Yardstick(str(path)).optimum == ohrl.optima(path).optimal == optimum
    assert ohrl.target_distribution(path).chances.sum() == pytest.approx(1)
    for method in ohrl.QLearning(), ohrl.MaxQ(polled=True), ohrl.Offline("flat", flat=True):
        assert method(path, 20).logged.sum() == 20


def test_a_failure_to_close_loses_nothing(caplog):
    with caplog.at_level(logging.WARNING, "ohrl"):
        run = ohrl.run(ring(changed(close=lambda _: 1 / 0)), 30, episodes=1)
    assert run.trial.simulated.value == pytest.approx(2, abs=1e-4)
    assert "failed in close" in caplog.text


class Bonus(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 0.01, *rest


class Hasty(FrozenLakeEnv):
    def step(self, action):
        state, reward, ended, *rest = super().step(action)
        return state, reward, ended or state == 0, *rest


@pytest.mark.parametrize(
    ("env", "trusted"), [(FrozenLakeEnv, True), (Bonus, False), (Hasty, False)]
)
def test_a_published_model_that_the_steps_contradict_is_not_trusted(env, trusted):
    run = ohrl.run(ohrl.Problem(**LAKE | {"env": env}), 200, sampler="flat", episodes=0)
    assert (run.trial.exact is not None) == trusted


def faulty(*_, **__):
    return np.linalg.inv(np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("job", "who"),
    [
        (lambda: ohrl.collect(ring(changed(step=faulty)), 5), "simulator failed in step"),
        (lambda: ohrl.collect(ring(changed(reset=faulty)), 5), "simulator failed in reset"),
        (lambda: ohrl.collect(ring(faulty), 5), "simulator failed in starting"),
        (lambda: ohrl.collect(ring(changed(action_masks=faulty)), 5), "in action_masks"),
        (lambda: ohrl.collect(ring(ohrl.Env(Ring, observe=faulty)), 5), "your `observe`"),
        (lambda: ohrl.collect(ring(), 5, sampler=faulty), "your sampler"),
        (lambda: ohrl.run(ring(), 5, learner=faulty), "your learner"),
        (lambda: ohrl.compare(ring(), faulty, [5], seeds=1), "your method"),
        (lambda: ohrl.compare(ring(), lambda *_: faulty, [5], seeds=1), "your function"),
        (lambda: ohrl.run(ring(features=changed(transform=faulty)()), 5), "your `transform`"),
    ],
)
def test_an_exception_in_the_users_code_is_shown_as_theirs(job, who):
    line = faulty.__code__.co_firstlineno + 1
    with pytest.raises(UserCodeError, match=rf"{who}.*LinAlgError.*simulators.py, line {line}\)"):
        job()


def test_a_simulator_that_exits_is_a_failure():
    with pytest.raises(UserCodeError, match="SystemExit"):
        ohrl.collect(ring(changed(step=lambda *_: exit(0))), 5)


@pytest.mark.parametrize(
    "job",
    [
        lambda: ohrl.collect(ring(), 5),
        lambda: ohrl.collect(ring(), 5, sampler=lambda walk, rng: list(walk)),
        lambda: ohrl.compare(ring(), lambda p, n, seed: ohrl.run(p, n).policy, [5], seeds=1),
    ],
)
def test_an_exception_in_ours_is_never_blamed_on_the_user(job, monkeypatch):
    monkeypatch.setattr(simulator_module, "State", None)
    with pytest.raises(TypeError, match="not callable"):
        job()


@pytest.mark.parametrize(("action", "chance"), [(-1, 1), (2, 1), ("left", 1), (0, 0), (0, 2)])
def test_a_sampler_that_gives_no_action_or_no_probability_is_told(action, chance):
    with pytest.raises(ohrl.InputError, match="a sampler gives"):
        ohrl.collect(ring(), 5, sampler=lambda walk, _: [walk.take(action, chance) for _ in walk])


@pytest.mark.parametrize("sampler", ["directed", "polled", "states"])
def test_a_horizon_counts_steps_and_ends_the_return(sampler):
    env = ohrl.Env(Ring, set_state=lambda env, state: vars(env).update(state))
    run = ohrl.run(ring(env, gamma=1, horizon=3), 300, sampler=sampler, episodes=2)
    frame = run.log.frame()
    assert (frame["next_step"] - frame["step"]).unique().to_list() == [1]
    assert (frame["terminated"] == (frame["step"] == 2)).all()
    assert (run.trial.simulated.value, run.trial.simulated.cut) == (3, 0)


def test_a_known_model_is_unrolled_over_the_horizon():
    env = ohrl.Env("FrozenLake-v1", {"is_slippery": False})
    problems = [ohrl.Problem(horizon=n, state={"s": "0..15"}, env=env) for n in (5, 6)]
    assert [ohrl.Yardstick(problem).optimum for problem in problems] == [0, 1]
    assert ohrl.solve(problems[1]).filter(state=0)["value"].to_list() == [1, 0, 0, 0, 0, 0]
    assert ohrl.run(problems[1], 200, episodes=0).trial.exact.optimum == 1
    with pytest.raises(ohrl.InputError, match="max_episode_steps = 101"):
        ohrl.collect(problems[0].replace(horizon=101), 5)


def test_noise_is_read_from_the_info():
    log = ohrl.collect(ring(noise={"push": []}), 30, sampler="flat", copies=2)
    assert log.noise["push"].to_list() == (log.action + 5).tolist()
    with pytest.raises(ohrl.InputError, match="no step has put 'pusj'"):
        ohrl.collect(ring(noise={"pusj": []}), 30)


@pytest.mark.parametrize(("limit", "episodes"), [(7, 8), (1_000, 1)])
def test_evaluation_spends_at_most_twice_what_learning_did_unless_asked(limit, episodes):
    steps = []
    env = changed(step=lambda self, action: steps.append(1) or Ring.step(self, action))
    problem = ring(lambda: gym.wrappers.TimeLimit(env(), limit))
    simulated = (trial := ohrl.run(problem, 30).trial).simulated
    assert "cannot show its worth" in trial.sentences()[0]
    assert (len(steps), simulated.steps, simulated.episodes) == (90, 60, episodes)
    assert simulated.value == pytest.approx(2 * (1 - 0.5**limit))
    assert ohrl.run(problem, 30, episodes=9).trial.steps == 9 * limit


def test_an_episode_that_half_a_spare_step_starts_is_left_out():
    problem = ring(lambda: gym.wrappers.TimeLimit(changed()(), 7))
    policy = ohrl.fit(ohrl.collect(problem, 30))
    assert simulate(policy, problem, 9, 0, most_steps=14.5).episodes == 2

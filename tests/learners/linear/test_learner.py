"""Published results, the defaults, the hierarchy, and the policy file."""

import subprocess
import sys
from functools import partial

import numpy as np
import polars as pl
import pytest

import ohrl
from benchmarks.control import CHAINS, PENDULUM_FEATURES, chain_policy, random_episodes
from ohrl.learners.linear.learner import linear_lspi
from ohrl.logs.log import Log
from ohrl.options import Options
from ohrl.policy.policy import DERIVED, FALLBACK


@pytest.mark.parametrize("length", CHAINS)
def test_the_published_chains(length):
    """Single runs miss by a position or two where the values nearly tie, so the runs vote."""
    runs = np.array([list(chain_policy(length, seed)) for seed in range(5)])
    voted = np.where((runs == "R").mean(axis=0) > 0.5, "R", "L")
    wrong = sum(
        best not in (taken, "-") for taken, best in zip(voted, CHAINS[length].best, strict=True)
    )
    assert wrong <= length // 25


fit = partial(ohrl.fit, learner="lspi")


def test_the_published_pendulum():
    problem = ohrl.load_problem("pendulum").replace(features=PENDULUM_FEATURES)
    policy = fit(random_episodes(problem, 1000, seed=0), shrink=0)
    short = problem.replace(env={"id": problem.env.id, "kwargs": {"max_episode_steps": 300}})
    assert policy.values.weights.shape == (10, 3)
    assert ohrl.evaluate(policy, short, episodes=5).steps == 1500


def test_the_defaults_climb_the_mountain():
    policy = fit(ohrl.collect("mountaincar", 5000, sampler="states"))
    result = ohrl.evaluate(policy, "mountaincar", episodes=10)
    assert result.cut == 0 and result.total_reward > -150


def noisy_choice(rows, seed):
    """One step: `plain` pays 0.3 more than the others, under noise of 1. The state is idle."""
    rng = np.random.default_rng(seed)
    action = rng.integers(3, size=rows)
    problem = ohrl.Problem(
        gamma=0.9, state={"x": "number", "y": "number"}, actions=["a", "b", "plain"]
    )
    steps = {"source": np.arange(rows), "target": np.arange(rows), "action": action}
    reward = 0.3 * (action == 2) + rng.normal(size=rows)
    return Log.of(problem, rng.random((rows, 2)), **steps, reward=reward, terminated=True)


def test_the_default_correction_resists_noise():
    logs = [noisy_choice(600, seed) for seed in range(3)]
    right = {
        shrink: np.mean([fit(log, shrink=shrink).decide(log.states).action == 2 for log in logs])
        for shrink in (0, "auto")
    }
    assert right["auto"] > max(right[0] + 0.1, 0.7)


def test_one_seed_gives_one_policy():
    first, second = (fit(noisy_choice(250, 0), seed=3).values.weights for _ in range(2))
    assert np.array_equal(first, second)


def thermostat(seed, slips=0.0):
    """A fixed rule heats below 56 on the cheap tariff, and below 43 on the dear one."""
    rng = np.random.default_rng(seed)
    heat, dear, rows = rng.uniform(40, 60, 30), rng.random(30) < 0.5, []
    for _ in range(40):
        on = (heat < np.where(dear, 43, 56)) ^ (rng.random(30) < slips)
        reward = -np.where(dear, 4, 1) * on - np.maximum(45 - heat, 0) / 2
        after = (
            heat + 6 * on - 0.08 * (heat - 15) + rng.normal(size=30),
            dear ^ (rng.random(30) < 0.15),
        )
        names = ["heat", "dear", "action", "reward", "next_heat", "next_dear"]
        rows.append(pl.DataFrame([heat, dear, on.astype(int), reward, *after], names, orient="col"))
        heat, dear = after
    frame = pl.concat(rows).with_columns(pl.col("dear", "next_dear").cast(str))
    state = {"heat": "number", "dear": ["false", "true"]}
    problem = ohrl.Problem(gamma=0.95, state=state, actions=[0, 1], log={"ends": "cut"})
    return ohrl.read_log(frame, problem)


@pytest.mark.parametrize("slips", [0, 0.02])
def test_an_action_is_no_choice_where_the_log_shuns_it(slips):
    policy = fit(thermostat(0, slips), shrink=1)
    states = np.array([[46, 0], [48, 0], [55, 1], [56, 0], [43, 1]], dtype=float)
    valued = ~np.isnan(policy.values.estimate(policy.problem, states).q)
    assert valued.tolist() == [[0, 1], [0, 1], [1, 0], [1, 1], [1, 1]]


@pytest.mark.parametrize("options", [{"shrink": 1}, {"learner": "ralp"}])
def test_far_from_the_log_the_fallback_follows_the_nearest_rows(options):
    policy = fit(thermostat(0)[:400], **options)
    decided = policy.decide(np.array([[10, 0], [10, 1], [95, 0], [95, 1]], dtype=float))
    assert decided.action.tolist() == [1, 1, 0, 0] and (decided.basis == FALLBACK).all()


def errand(wind=0.0, rows=1500):
    """Walk along x to a goal g. Goals above 0.5 are logged only near x = 0."""
    rng = np.random.default_rng(0)
    goal, action = rng.choice([0.2, 0.8], rows), rng.integers(2, size=rows)
    x = rng.random(rows) * np.where(goal > 0.5, 0.15, 1)
    moved = np.clip(x + 0.05 * (2 * action - 1) + wind * (goal > 0.5), 0, 1)
    problem = ohrl.Problem(
        gamma=0.9,
        state={"x": "number", "g": "number"},
        actions=["left", "right"],
        terminal="abs(x - g) < 0.05",
        tasks={"root": ohrl.Task(["left", "right"], relevant=["x"])},
        features={"kind": "grid", "points": [12, 2], "variance": [0.01, 0.01]},
    )
    states = np.column_stack([np.append(x, moved), np.tile(goal, 2)])
    steps = {"source": np.arange(rows), "target": rows + np.arange(rows), "action": action}
    return Log.of(problem, states, **steps, reward=-np.ones(rows))


def test_abstract_samples_reach_states_that_the_log_lacks():
    asked = np.array([[0.55, 0.8], [0.65, 0.8], [0.95, 0.8]])
    shared = fit(errand(), shrink=1)
    decided = shared.decide(asked)
    assert decided.action.tolist() == [1, 1, 0] and (decided.basis == DERIVED).all()
    assert decided.value[0] == pytest.approx(-(1 - 0.9**4.5) / 0.1, abs=0.7)
    assert not shared.notes
    assert (fit(errand(), shrink=1, abstract=False).decide(asked).basis == FALLBACK).all()


def test_a_wrong_abstraction_is_withdrawn():
    policy = fit(errand(wind=0.03), shrink=1)
    assert sum("'g' is declared irrelevant" in note for note in policy.notes) == 2
    assert policy.decide(np.array([[0.65, 0.8]])).basis[0] == FALLBACK


def test_one_hot_features_share_samples_as_the_table_does():
    log = ohrl.collect("taxi", 20_000, sampler="polled")
    small = log.problem.replace(features={"kind": "one-hot"})
    table = fit(log, shrink=0)
    linear = linear_lspi(log.under(small), Options(shrink=0))
    states = log.states[np.unique(log.source)]
    assert linear.decide(states).value == pytest.approx(table.decide(states).value, abs=1e-6)


def shop(features):
    rng = np.random.default_rng(0)
    stock, town = rng.uniform(0, 9, 151), rng.choice(["007", "Köln", "=1+1"], 151)
    action = rng.choice(["order", "wait", "sell off"], 150)
    columns = {
        "stock": stock[:-1],
        "town": town[:-1],
        "next_stock": stock[1:],
        "next_town": town[1:],
    }
    reward = np.where(action == "order", 5 - stock[:-1], town[:-1] == "Köln") * (action != "wait")
    frame = pl.DataFrame(
        columns | {"action": action, "reward": reward, "terminated": stock[1:] < 1}
    )
    state = {"stock": "number", "town": "category"}
    problem = ohrl.Problem(
        gamma=0.7, state=state, allow={"sell off": "stock > 4"}, features=features
    )
    return ohrl.read_log(frame, problem)


ASKED = pl.DataFrame(
    {"stock": [0.5, 4.5, 8.0, 8.0, 500.0], "town": ["007", "Köln", "=1+1", "new", "007"]}
)


@pytest.mark.parametrize("kind", ["auto", "polynomial", "grid", "tiles", "gaussians"])
def test_a_saved_policy_acts_alike(kind, tmp_path):
    policy = fit(shop({"kind": kind}))
    policy.save(tmp_path / "policy.npz")
    acted = ohrl.act(policy, ASKED)
    assert acted.equals(ohrl.act(ohrl.load_policy(tmp_path / "policy.npz"), ASKED))
    assert acted["action"][0] == "order"
    assert acted["basis"].to_list() == ["derived"] * 3 + ["fallback"] * 2


def test_a_new_process_acts_alike(tmp_path):
    policy = fit(shop(None))
    policy.save(tmp_path / "policy.npz")
    ASKED.write_csv(tmp_path / "states.csv")
    command = [sys.executable, "-m", "ohrl", "act", "policy.npz", "states.csv"]
    printed = pl.read_csv(
        subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    )
    assert printed.select("action", "value").equals(
        ohrl.act(policy, ASKED).select("action", "value")
    )


class Lines:
    def transform(self, states):
        return np.column_stack([np.ones(len(states)), states[:, 0], states[:, 1] == 1])


def test_own_features_are_passed_again_on_loading(tmp_path):
    policy = fit(shop(Lines()))
    policy.save(path := tmp_path / "policy.npz")
    with pytest.raises(ohrl.InputError, match="pass the same"):
        ohrl.load_policy(path)
    assert ohrl.act(ohrl.load_policy(path, features=Lines()), ASKED).equals(ohrl.act(policy, ASKED))


@pytest.mark.parametrize(
    "features",
    [{"kind": "tiles", "bins": [3, 3]}, type("Wide", (Lines,), {"n_features_in_": 5})()],
)
def test_features_that_do_not_fit_the_state_are_named_first(features, monkeypatch):
    log = shop(None)
    monkeypatch.setattr("ohrl.learners.linear.learner.find_abstractions", pytest.fail)
    with pytest.raises(ohrl.InputError, match=r"\[features\].*width"):
        fit(log, log.problem.replace(features=features))

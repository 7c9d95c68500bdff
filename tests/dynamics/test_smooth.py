"""The model of states with numbers, against the functions that made its samples."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit

import ohrl
from ohrl.dynamics.smooth import process
from ohrl.dynamics.smooth.fitting import fit_model
from ohrl.dynamics.smooth.model import FEW
from ohrl.dynamics.smooth.network import Network
from ohrl.dynamics.smooth.optimism import Optimism
from ohrl.dynamics.smooth.returns import mean_returns
from ohrl.dynamics.smooth.summary import model_rows
from ohrl.dynamics.smooth.surface import Surface
from ohrl.dynamics.smooth.targets import Choice, Number
from ohrl.logs.log import Log


def points(count, inputs, seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, (count, inputs)).astype(np.float32)


def drawn(distribution, x):
    return distribution.draw(x, np.random.default_rng(5).random((len(x), 2))).value


@pytest.mark.parametrize("likelihood", [lambda: process._gaussian, process._Logistic])
def test_the_evidence_has_the_gradient_that_is_claimed(likelihood):
    features, y = points(12, 3).astype(float), np.arange(12) % 3 // 2 * 1.0

    def loss(flat):
        return likelihood()(flat[1:].reshape(12, 3), y, flat[0])[0]

    _, by_features, by_noise = likelihood()(features, y, -0.5)
    numeric = approx_fprime(np.r_[-0.5, features.ravel()], loss, 1e-6)
    assert np.r_[by_noise, by_features.ravel()] == pytest.approx(numeric, abs=0.01)


def test_a_process_finds_its_function_and_doubts_it_away_from_the_data():
    x, fresh = points(150, 3), points(200, 3, seed=1)
    noise = np.random.default_rng(2).normal(0, 0.1, 150)
    fit = process.regress(x, np.sin(2 * x[:, 0]) + x[:, 1] + noise)
    near = fit.process(fresh)
    assert np.std(near.mean - np.sin(2 * fresh[:, 0]) - fresh[:, 1]) < 0.05
    assert fit.process.noise == pytest.approx(0.1, rel=0.2)
    assert fit.process(fresh + np.float32([8, 0, 0])).deviation.mean() > 10 * near.deviation.mean()
    assert fit.process.slopes()[2] < 0.02


def test_noise_keeps_its_shape_and_grows_where_the_samples_say():
    x, rng = points(1500, 1), np.random.default_rng(1)
    number = Number.fit(x, np.exp(x[:, 0] / 2) * rng.uniform(-1, 1, 1500))
    for at in (-1.5, 1.5):
        values = drawn(number, np.full((2000, 1), at, np.float32))
        expected = np.exp(at / 2) * np.array([-0.8, 0, 0.8])
        assert np.quantile(values, [0.1, 0.5, 0.9]) == pytest.approx(expected, abs=0.2)


def test_an_angle_that_wraps_round_jumps_both_ways_and_is_exact_between():
    def change(x):
        return (x[:, 0] + x[:, 1] / 2 + 2) % 4 - 2 - x[:, 0].astype(float)

    x, fresh = points(300, 2), points(500, 2, seed=1)
    assert np.mean(np.abs(drawn(Number.fit(x, change(x)), fresh) - change(fresh)) < 0.05) > 0.95


def test_labels_are_drawn_with_their_chances():
    x, rng = points(600, 1), np.random.default_rng(1)
    y = np.where(rng.random(600) < expit(2 * x[:, 0]), 7, rng.integers(2, size=600))
    values = drawn(Choice.fit(x, y), np.full((4000, 1), 0.5, np.float32))
    rest = expit(-1) / 2
    assert [np.mean(values == k) for k in (0, 1, 7)] == pytest.approx(
        [rest, rest, expit(1)], abs=0.06
    )


def test_states_are_projected_onto_a_circle_and_otherwise_left_alone():
    angle, free, _ = points(500, 3).T.astype(float)
    states = np.c_[np.cos(angle), np.sin(angle), free, np.arange(500) < 2]
    surface = Surface.of(states, np.arange(4))
    found = surface.project(states[::-1] * [1.05, 1.05, 1, 1])
    assert len(surface.forms) == 1
    assert np.hypot(*found.T[:2]) == pytest.approx(1, abs=0.01)
    assert found[:, 2:] == pytest.approx(states[::-1, 2:], abs=1e-4)


def test_a_network_learns_a_product():
    x, network = points(256, 2), Network.random(2, 1, np.random.default_rng(0))
    y = x[:, :1] * x[:, 1:]
    for _ in range(300):
        layers = network.activations(x)
        network.descend(layers, (layers[-1] - y) / 256, 0.005)
    assert np.std(network.scaled(2, 1)(x) - 2 * y - 1) < 0.1 * np.std(2 * y)


def tank(count=200, **stated):
    """Rain fills a tank, and action 1 drains it through a valve, which action 2 switches."""
    rng = np.random.default_rng(0)
    state = {"level": "number", "wind": "number", "valve": ["shut", "open"]}
    problem = ohrl.Problem(gamma=0.5, state=state, actions=[0, 1, 2], **stated)
    level, wind, valve = (
        rng.uniform(0, 9, count),
        rng.normal(size=count),
        rng.integers(2, size=count),
    )
    action, rain = rng.integers(3, size=count), rng.uniform(0, 1, count).round(2)
    after = 0.9 * level + rain - 2 * (action == 1) * valve, wind / 2, valve ^ (action == 2)
    return Log.of(
        problem,
        np.vstack([np.c_[level, wind, valve], np.column_stack(after)])
        .astype(np.float32)
        .astype(float),
        source=np.arange(count),
        target=count + np.arange(count),
        action=action,
        reward=-level,
        noise=pl.DataFrame({"rain": rain}) if problem.noise else None,
    )


def fitted(log):
    model, notes = fit_model(log, np.random.default_rng(0))
    return model, {row["variable"]: row for row in model_rows(model)}, notes


def outcomes(model, state, action):
    states = np.tile(np.array(state, dtype=float), (1000, 1))
    asked = np.tile(np.arange(3) == action, (1000, 1))
    return model.successors(model.problem, states, model.availability(states), asked)


def test_a_mixed_state_is_learned_variable_by_variable():
    model, rows, notes = fitted(tank())
    found = outcomes(model, [5, 1, 1], 1)
    assert found.after.mean(axis=0) == pytest.approx([3, 0.5, 1], abs=0.15)
    assert found.after[:, 0].std() == pytest.approx(12**-0.5, rel=0.2)
    assert outcomes(model, [5, 1, 1], 2).after[:, 2].mean() < 0.1
    assert (rows["wind"]["parents"], rows["reward"]["parents"], notes) == (
        ["wind"],
        ["level"],
        [],
    )
    assert found.samples.min() > 1 > 1000 * outcomes(model, [50, 1, 1], 1).samples.max()


LEVEL = "0.9 * level + rain - CASE WHEN action = 1 AND valve = 'open' THEN 2 ELSE 0 END"
VALVE = "CASE WHEN action <> 2 THEN valve WHEN valve = 'open' THEN 'shut' ELSE 'open' END"


def test_equations_hold_beyond_the_log_and_give_the_closed_form_value():
    dynamics = {"level": LEVEL, "wind": "wind / 2", "valve": VALVE}
    log = tank(dynamics=dynamics, noise={"rain": []}, reward="-level")
    model, rows, notes = fitted(log)
    assert (model.stated, rows["level"]["source"], notes) == (True, "equation", [])
    rain = log.noise["rain"].mean()
    assert outcomes(model, [50, 1, 0], 0).after[:, 0].mean() == pytest.approx(45 + rain, abs=0.05)
    value = mean_returns(model, [lambda states, allowed: np.zeros(len(states), int)])
    assert value == pytest.approx(-(model.starts[:, 0].mean() + rain) / (1 - 0.45), rel=0.1)


def test_what_the_log_contradicts_is_set_aside_and_learned():
    dynamics = {"level": ["level", "action"], "wind": "wind / 3", "valve": ["valve", "action"]}
    _, rows, notes = fitted(tank(dynamics=dynamics))
    assert [note.split(" is set aside")[0] for note in notes] == [
        "[dynamics] wind",
        "[dynamics] level",
    ]
    assert "valve" in rows["level"]["parents"]


def test_a_variable_that_an_action_leaves_alone_stays_as_it_is():
    log = tank(relevant={0: ["level", "wind"]})
    assert (outcomes(fitted(log)[0], [5, 1, 1], 0).after[:, 2] == 1).all()


def test_noise_that_depends_on_the_action_leaves_an_untried_one_unknown():
    dynamics = {"level": LEVEL, "wind": "wind / 2", "valve": VALVE}
    log = tank(dynamics=dynamics, noise={"rain": ["action"]}, reward="-level")
    assert fitted(log[log.action < 2])[0].known.tolist() == [True, True, False]


def test_an_action_has_no_samples_where_it_was_never_taken():
    log = tank(600)
    log = log[(log.action != 1) | (log.states[log.source, 0] > 7)]
    model = fitted(log)[0]
    low, high = (outcomes(model, [level, 0, 1], 1).samples.mean() for level in (0, 8))
    assert low < FEW < 1 < min(high, outcomes(model, [0, 0, 1], 0).samples.mean())


def test_an_ending_far_from_the_logged_ones_is_hoped_to_pay():
    log = tank(terminal="level < -1")
    log = log[log.states[log.target, 0] > -1]
    fell = log.states[log.target, 0] > 8
    log = replace(log, terminated=fell, reward=np.where(fell, -20, log.reward))
    model, optimism = fitted(log)[0], Optimism.of(log)
    known, new = outcomes(model, [8.4, 0, 0], 0), outcomes(model, [0, 0, 1], 1)
    assert set(new.reward[new.terminated].round()) == {-20}
    hoped = [optimism.rewards(model, found)[found.terminated].mean() for found in (known, new)]
    assert hoped[0] < -5
    assert hoped[1] == pytest.approx(-20 + 40 * np.exp(-fell.sum() / 30), abs=2)


@pytest.mark.parametrize(("bend", "waves"), [(0, False), (0.3, True)])
def test_many_noisy_rows_keep_waves_only_where_a_line_will_not_do(bend, waves):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2)).astype(np.float32)
    y = x[:, 0] + bend * np.sin(2 * x[:, 1]) + rng.normal(size=3000)
    assert bool(process.regress(x, y).process.waves) == waves

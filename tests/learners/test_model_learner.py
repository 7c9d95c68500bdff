from functools import cache

import numpy as np
import polars as pl
import pytest

import ohrl
from ohrl.evaluation.exact import Yardstick
from ohrl.learners import factored
from ohrl.learners.learner import learner_sections
from tests.toys import log_of

EQUATIONS = {
    "noise": {"demand": []},
    "dynamics": {"stock": "least(20, greatest(stock - demand, 0) + pipe)", "pipe": "action"},
    "reward": "-greatest(stock - demand, 0) - 9 * greatest(demand - stock, 0)",
}


def score(problem, samples):
    policy = ohrl.fit(ohrl.collect(problem, samples, sampler="polled"), learner="model")
    return Yardstick(problem)(policy).score, policy


def test_hundreds_of_random_steps_solve_the_fleet():
    assert score(ohrl.load_problem("fleet"), 500)[0] > 0.97


def test_with_equations_it_values_actions_that_it_never_tried(tmp_path):
    problem = ohrl.load_problem("inventory").replace(**EQUATIONS)
    log = ohrl.collect(problem.replace(allow=dict.fromkeys(range(1, 9), "false")), 500)
    ohrl.fit(log, problem, learner="model").save(tmp_path / "policy.npz")
    assert Yardstick(problem)(ohrl.load_policy(tmp_path / "policy.npz")).score > 0.99


def test_where_outcomes_are_too_many_to_list_the_values_add_up(monkeypatch, tmp_path):
    monkeypatch.setattr(factored, "MOST_CELLS", 10_000)
    found, policy = score(ohrl.load_problem("fleet"), 500)
    assert policy.values.kind == "additive"
    assert found > 0.95
    policy.save(tmp_path / "policy.npz")
    assert ohrl.load_policy(tmp_path / "policy.npz").table().equals(policy.table())


def test_a_loaded_policy_plans_for_states_that_the_log_cannot_reach(tmp_path):
    log = ohrl.collect("taxi", 3000, sampler="polled")
    ohrl.fit(log[log.states[log.source, 3] != 2], learner="model").save(tmp_path / "policy.npz")
    policy = ohrl.load_policy(tmp_path / "policy.npz")
    assert 2 not in policy.values.states[:, 3]
    assert policy.act({"row": 3, "col": 0, "passenger": "aboard", "destination": "Y"}) == "south"


def test_a_horizon_is_counted_by_the_model():
    problem = ohrl.load_problem("inventory").replace(horizon=4, gamma=1, **EQUATIONS)
    policy = ohrl.fit(ohrl.collect(problem, 1000, sampler="polled"), learner="model")
    exact = Yardstick(problem)(policy)
    assert exact.value == pytest.approx(exact.optimum, rel=0.01)


def test_the_report_draws_what_depends_on_what():
    policy = ohrl.fit(ohrl.collect("inventory", 300, sampler="polled"), learner="model")
    [section] = learner_sections(policy)
    drawing, table, lines = section.blocks
    assert ">pipe<" in drawing.svg
    assert ("pipe", "learned", "action") in table.rows()
    assert 'pipe = "action"' in lines.text


def test_weights_count_as_repeats_and_an_unknown_reward_as_nothing():
    log = log_of(["A,x,1,END", "A,x,0,END", "A,x,7,END", "A,y,1,END", "A,y,0,END"])
    weight, reward = np.array([900.0, 100, 1, 200, 800]), np.array([1, 0, np.nan, 1, 0])
    log = ohrl.Log(**vars(log) | {"weight": weight, "reward": reward})
    [value] = ohrl.fit(log, learner="model").table().filter(s="A")["value"]
    assert value == pytest.approx(0.9, abs=0.01)


def test_it_does_not_extrapolate_an_action_that_the_behaviour_chose_where_to_take():
    """The log grabs only at x = 0, where that always pays."""
    state = {"x": range(10), "y": range(4)}
    problem = ohrl.Problem(gamma=0.9, state=state, actions=["walk", "grab"])
    rows = [(x, y, "walk", -1, x - 1, False) for x in range(1, 10) for y in range(4)] * 20
    rows += [(0, y, "grab", 5, 0, True) for y in range(4)] * 20
    table = pl.DataFrame(rows, ["x", "y", "action", "reward", "next_x", "terminated"], orient="row")
    policy = ohrl.fit(table.with_columns(next_y="y"), problem, learner="model")
    assert [policy.act({"x": x, "y": 1}) for x in (0, 5)] == ["grab", "walk"]


@cache
def good_taxi():
    policy = ohrl.fit(ohrl.collect("taxi", 300, seed=2))
    return cache(
        lambda values: policy.act(dict(zip(policy.problem.space.names, values, strict=True)))
    )


@pytest.mark.parametrize("exploring", [0, 0.03, 0.4])
def test_a_purposeful_log_does_not_teach_that_its_actions_work_anywhere(exploring):
    """A good driver seldom meets a wall, or picks up where nobody waits."""
    taxi = ohrl.load_problem("taxi")

    def purposeful(walk, rng):
        for state in walk:
            usual = taxi.actions.code(good_taxi()(state.values))
            walk.take(rng.integers(6) if rng.random() < exploring else usual, 0.5)

    policy = ohrl.fit(ohrl.collect(taxi.flat(), 4000, sampler=purposeful))
    assert policy.fitted["learner"] == "model"
    assert Yardstick(taxi)(policy).score > 0.9


def test_the_default_values_an_action_that_a_long_log_never_tried_there():
    log = ohrl.collect("taxi", 10_000, sampler="polled")
    assert Yardstick(log.problem)(ohrl.fit(log, learner="lspi")).score < 0.8
    assert Yardstick(log.problem)(ohrl.fit(log)).score > 0.98


def test_one_prize_at_the_end_is_not_expected_on_the_way():
    """`terminal` explains it, though the hierarchy hides another variable from the moves."""
    moves = {"right": (1, 0), "down": (0, 1), "left": (-1, 0), "up": (0, -1)}
    state = {"x": range(8), "y": range(8), "colour": range(2)}
    stated = {"terminal": "x = 7 AND y = 7", "relevant": dict.fromkeys(moves, ("x", "y"))}
    problem = ohrl.Problem(gamma=0.9, state=state, actions=list(moves), **stated)
    starts = [(x, y) for x in range(1, 7) for y in range(1, 7)]
    rows = [(x, y, a, x + i, y + j, 0) for x, y in starts for a, (i, j) in moves.items()]
    rows += [(7, 6, "down", 7, 7, 1), (6, 7, "up", 6, 6, 0)]
    table = pl.DataFrame(rows, ["x", "y", "action", "next_x", "next_y", "reward"], orient="row")
    table = table.with_columns(colour=0, next_colour=0, terminated=pl.col("reward") > 0)
    assert ohrl.fit(table, problem, learner="model").table()["value"].max() == pytest.approx(1)

"""Each way of giving a policy to `evaluate`, on a log whose means are known."""

import json

import gymnasium as gym
import numpy as np
import polars as pl
import pytest

import ohrl
from ohrl.cli import main

PROBLEM = ohrl.Problem(horizon=1, state={"s": ["A", "B"]}, actions=["x", "y", "z"])
MEANS = {"Ax": 1, "Ay": 2, "Az": 4, "Bx": 8, "By": 0, "Bz": 3}
TABLE = pl.DataFrame(
    [(*pair, mean + noise) for pair, mean in MEANS.items() for noise in [-1, 1] * 30],
    schema=["s", "action", "reward"],
    orient="row",
).sample(fraction=1, shuffle=True, seed=0)
TABLE = TABLE.with_columns(advice=pl.col("s").replace({"A": "z", "B": "x"}))
BEST = "CASE s WHEN 'A' THEN 'z' ELSE 'x' END"


@pytest.mark.parametrize(
    ("given", "value"),
    [
        (lambda state: "z" if state["s"] == "A" else "x", 6),
        ("advice", 6),
        (TABLE["advice"], 6),
        (TABLE["advice"].to_numpy(), 6),
        (["z" if s == "A" else None for s in TABLE["s"]], (4 + 11 / 3) / 2),
        ({"x": 0.25, "y": 0.75}, 0.25 * 4.5 + 0.75 * 1),
        ('{"x": 0.25, "y": 0.75}', 0.25 * 4.5 + 0.75 * 1),
        (lambda state: {"x": 0.5, "z": 0.5} if state["s"] == "A" else "y", 1.25),
        ("CASE WHEN s = 'A' THEN 'z' ELSE action END", (4 + 11 / 3) / 2),
        ("CASE WHEN action = 'y' THEN 'x' ELSE action END", (1 + 1 + 4 + 8 + 8 + 3) / 6),
        ("action", 3),
    ],
)
def test_a_way_of_acting_is_worth_its_mean(given, value):
    result = ohrl.evaluate(given, TABLE, PROBLEM)
    assert (result.value, result.logged_value) == pytest.approx((value, 3))
    assert result.low < value < result.high


def test_the_gain_can_be_over_another_policy():
    result = ohrl.evaluate(BEST, TABLE, PROBLEM, against="'z'")
    assert (result.gain, result.against_value, result.logged_value) == pytest.approx((2.5, 3.5, 3))
    assert "beats the other policy" in str(result)
    same = ohrl.evaluate(BEST, TABLE, PROBLEM, against="advice")
    assert (same.gain_low, same.gain_high, same.verdict) == (0, 0, "cannot tell")


def test_beating_a_coin_is_not_taken_for_personalising():
    result = ohrl.evaluate(
        "CASE s WHEN 'A' THEN 'z' ELSE 'z' END", TABLE, PROBLEM.replace(baseline="'y'")
    )
    assert (result.verdict, result.over_single_action.verdict) == ("better", "worse")
    assert result.over_baseline.gain == pytest.approx(2.5)
    best = ohrl.evaluate(BEST, TABLE, PROBLEM).over_single_action
    assert (best.name, best.gain, best.verdict) == ("'x'", pytest.approx(1.5), "better")


def test_logged_probabilities_undo_a_cause_that_the_state_lacks():
    keen, acted = (
        np.repeat([0, 0, 1, 1], [90, 10, 10, 90]),
        np.repeat([0, 1, 0, 1], [90, 10, 10, 90]),
    )
    rows = {"s": "A", "action": np.array(["x", "y"])[acted], "reward": 2 * keen}
    table = pl.DataFrame(rows | {"probability": np.where(keen == acted, 0.9, 0.1)})
    for given in ("'y'", "CASE WHEN s = 'A' THEN 'y' ELSE action END"):
        assert ohrl.evaluate(given, table, PROBLEM).gain == pytest.approx(0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"x": 0.5, "y": 0.4}, "add up to 1"),
        ({"x": 0.5, "w": 0.5}, "unknown action 'w'"),
        ("{x: 1}", "as JSON"),
        (["x", "y"], "one recommendation for each"),
        ("advise", "give the log as a table that has it"),
        (lambda state: 1 / 0, "your function failed: ZeroDivisionError"),
        (lambda state: None, "no action for 360"),
    ],
)
def test_a_faulty_way_is_refused(given, message):
    with pytest.raises(ohrl.InputError, match=message):
        ohrl.evaluate(given, TABLE, PROBLEM)


def test_the_command_compares_a_column_with_a_rule(tmp_path, capsys):
    TABLE.write_csv(log := tmp_path / "log.csv")
    (problem := tmp_path / "p.toml").write_text('horizon = 1\n[state]\ns = "category"')
    words = ["evaluate", "advice", log, "--problem", problem, "--against", "'z'", "--json"]
    assert main(list(map(str, words))) == 0
    shown = json.loads(capsys.readouterr().out)
    assert (shown["gain"], shown["over_single_action"]["gain"]) == pytest.approx((2.5, 1.5))


class Lottery(gym.Env):
    """Action 1 pays 1 but for a rare loss of 1,000. Action 0 pays nothing."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, action * (-1000.0 if self.np_random.random() < 0.002 else 1.0), True, False, {}


LOTTERY = ohrl.Problem(gamma=0.9, state={"s": [0]}, env=Lottery)


def test_the_simulator_says_how_rare_an_outcome_it_may_have_missed():
    result = ohrl.evaluate("1", LOTTERY, seed=1)
    assert result.value == 1
    assert (1 - result.rarest) ** 100 == pytest.approx(0.05)
    assert "chance is 3%" in str(result)


def test_the_simulator_takes_chances_and_another_policy():
    result = ohrl.evaluate({0: 0.3, 1: 0.7}, LOTTERY, against=lambda state: 0, seed=1)
    assert result.low < 0.7 < result.high < 0.9
    assert (result.against.gain, result.against.verdict) == (result.value, "better")
    with pytest.raises(ohrl.InputError, match="needs a log"):
        ohrl.evaluate("1 - action", LOTTERY)

import numpy as np
import polars as pl
import pytest

import ohrl

PROBLEM = ohrl.Problem(horizon=1, state={"s": "0..2"}, actions=["x", "y"], allow={"y": "s < 2"})
TABLE = pl.DataFrame({"s": [0, 0, 1, 1, 2], "action": list("xyxyx"), "reward": [1, 0, 2, 3, -4]})


def rewards(log, options):
    q = np.zeros((len(log.states), 2))
    q[log.source, log.action] = log.reward
    return q


def test_a_table_of_values_becomes_a_policy_that_keeps_the_rules_and_is_saved(tmp_path):
    ohrl.fit(TABLE, PROBLEM, learner=rewards, out=tmp_path)
    acted = ohrl.act(tmp_path / "policy.npz", pl.DataFrame({"s": [0, 1, 2]}))
    assert acted.select("action", "value").rows() == [("x", 1), ("y", 3), ("x", -4)]


def test_offline_takes_a_function_from_its_learner():
    method = ohrl.Offline("flat", learner=lambda log, options: lambda state: "north")
    assert ohrl.compare("taxi", {"north": method}, [10], seeds=1).runs()["value"][
        0
    ] == pytest.approx(-10)


@pytest.mark.parametrize(
    ("result", "message"),
    [(np.zeros(2), "not the shape"), (None, "not None"), (lambda state: "x", "no values to save")],
)
def test_anything_else_is_refused(result, message):
    with pytest.raises(ohrl.InputError, match=message):
        ohrl.fit(TABLE, PROBLEM, learner=lambda log, options: result)

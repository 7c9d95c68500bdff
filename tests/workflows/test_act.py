import polars as pl
import pytest

import ohrl
from ohrl import InputError, Problem
from ohrl.cli import main
from ohrl.logs.states import read_rule
from tests.toys import log_of

LOG = {
    "level": ["A", "A", "=B"],
    "action": ["x", "y", "x"],
    "reward": [1, 2, 3],
    "next_level": ["END"] * 3,
}
PROBLEM = Problem(
    gamma=0.9, state={"s": "category"}, terminal="s = 'END'", log={"state": {"s": "level"}}
)


@pytest.fixture(scope="module")
def policy():
    return ohrl.fit(LOG, PROBLEM, shrink=0)


def test_the_table_keeps_its_order_and_its_cells(policy, tmp_path, capsys):
    policy.save(tmp_path / "policy.npz")
    (states := tmp_path / "states.csv").write_text("id;S\n007;'=B\n1;END\n2;A\n3;new\n4;A\n")
    assert main(["act", str(tmp_path / "policy.npz"), str(states)]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[:4] == [
        "id,S,action,value,basis",
        "007,'=B,x,3.0,seen",
        "1,END,,0.0,terminal",
        "2,A,y,2.0,seen",
    ]
    assert lines[4].endswith("fallback") and lines[5] == "4,A,y,2.0,seen"


def test_the_log_itself_can_be_decided(policy):
    table = ohrl.act(policy, LOG)
    assert table["given_action"].to_list() == LOG["action"]
    assert table["action"].to_list() == ["y", "y", "x"]


def test_masks_apply_row_by_row(policy):
    table = ohrl.act(policy, {"s": ["A"] * 3, "mask_y": ["yes", "no", "yes"]})
    assert table["action"].to_list() == ["y", "x", "y"]


def test_no_states_give_no_rows(policy):
    assert ohrl.act(policy, pl.DataFrame(schema={"s": pl.String})).shape == (0, 4)


def test_a_table_agrees_with_acting_state_by_state():
    policy = ohrl.fit(log := ohrl.collect("taxi", 400, sampler="polled"), learner="lspi")
    states = log.frame().select(log.problem.space.names)
    expected = [policy.act(state) for state in states.iter_rows(named=True)]
    assert len(set(expected)) > 1
    assert ohrl.act(policy, states)["action"].to_list() == expected


def test_an_unknown_value_gets_a_decision(policy):
    decided = ohrl.act(policy, {"s": ["A", None]})
    assert decided["s"].to_list() == ["A", None] and not decided["action"].has_nulls()


def test_a_policy_table_reads_as_a_rule(policy):
    problem, states, action = read_rule(policy.table(), PROBLEM)
    rule = dict(
        zip(problem.space.frame(states)["s"], (problem.actions[a] for a in action), strict=True)
    )
    assert rule == {"A": "y", "=B": "x"}


def test_a_rule_has_one_action_for_each_state():
    assert len(read_rule({"s": ["A", "A"], "action": ["none", "none"]}, PROBLEM)[2]) == 1
    with pytest.raises(InputError, match=r"row 1 and .*row 3 give different actions"):
        read_rule({"s": ["A", "B", "A"], "action": ["x", "x", "y"]}, PROBLEM)


def test_all_adds_the_value_of_each_allowed_action_with_evidence():
    rows = ["A,x,1,END", "A,y,2,END", "A,z,9,END", "B,x,3,END"]
    policy = ohrl.fit(log_of(rows, allow={"z": "s = 'B'"}))
    found = ohrl.act(policy, pl.DataFrame({"s": ["B", "A"], "value_x": [7, 7]}), all=True)
    assert found.select("value_x", "value_y", "value_z").rows() == [(3, None, None), (1, 2, None)]
    assert found["given_value_x"].to_list() == [7, 7]


def test_a_row_of_units_is_not_taken_for_a_state():
    task = Problem(gamma=0.9, horizon=1, state={"s": "category", "dose": "number"})
    log = {"s": ["A", "B"], "dose": [1, 2], "action": ["x", "y"], "reward": [1, 2]}
    policy = ohrl.fit(log, task, learner="lspi")
    with pytest.raises(InputError, match="row 1 seems to be a row of units"):
        ohrl.act(policy, {"s": [None, "A"], "dose": ["-", "1"]})
    assert len(ohrl.act(policy, {"s": [None, "A"], "dose": ["NA", "1"]})) == 2


def test_all_values_of_too_many_rows_are_refused(policy, monkeypatch):
    monkeypatch.setattr("ohrl.workflows.act.MOST_VALUES", 5)
    with pytest.raises(InputError, match="actions are 6, and the limit of --all is 5"):
        ohrl.act(policy, LOG, all=True)

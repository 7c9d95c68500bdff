import json

import numpy as np
import pytest

import ohrl
from ohrl import Problem, Task
from ohrl.cli import main

PROBLEM = """gamma = 0.9
actions = ["go", "risk", "idle"]
[state]
s = ["A", "B", "C", "D"]
[allow]
risk = "s != 'B'"
"""
LOG = """episode,s,action,reward,next_s,terminated
1,A,go,0,B,false
1,B,risk,1,C,true
2,A,risk,0,B,false
2,A,go,0,B,false
2,B,risk,0,A,false
"""


def said(found, heading):
    return " ".join(found.findings[heading])


def test_the_command_counts_and_names_rows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.toml").write_text(PROBLEM)
    (tmp_path / "log.csv").write_text(LOG)
    assert main(["check", "log.csv", "--problem", "p.toml", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    counts = {"rows": 5, "transitions": 5, "episodes": 2, "terminated": 1, "truncated": 1}
    assert found.items() >= (counts | {"rule_breaks": 2, "broken_chains": 1}).items()
    assert main(["check", "log.csv", "--problem", "p.toml"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "'risk' is taken 2 times against its rule under [allow]: log.csv, row 3, row 6" in text
    assert "1 broken chain, where steps may be missing: log.csv, row 5" in text
    assert "without evidence: 'idle'" in text and "s is never 'D'" in text


def test_a_problem_alone_is_audited():
    tasks = {"root": Task(["a", "late"]), "late": Task(["b"], until="x >= 0")}
    allow = {"a": "x < 2"}
    problem = Problem(gamma=1, state={"x": [0, 1, 2]}, actions=["a", "b"], allow=allow, tasks=tasks)
    text = said(found := ohrl.check(problem=problem), "Problem")
    assert found.rows == found.rule_breaks == 0
    assert "No action is allowed in 1 state" in text and "(x = 2)" in text
    assert "values: 'b'" in text and "values: 'late'" in text


def test_a_simulator_that_does_not_fit_is_found_without_a_log(capsys):
    assert main(["check", "--problem", "taxi"]) == 0
    assert "500 combinations of values, 100 are terminal" in capsys.readouterr().out
    with pytest.raises(ohrl.InputError, match="500"):
        ohrl.check(problem=Problem(gamma=1, state={"a": [0, 1], "b": [0, 1]}, env="Taxi-v4"))


def test_a_collected_log_is_clean():
    found = ohrl.check(ohrl.collect("taxi", 500, sampler="polled"))
    assert (found.transitions, found.rule_breaks, found.broken_chains, found.contradictions) == (
        500,
        0,
        0,
        0,
    )


def walks(size=2000):
    rng = np.random.default_rng(0)
    x, y = rng.integers(2, size=(2, size))
    return {
        "x": x,
        "y": y,
        "action": ["go"] * size,
        "reward": x * 1.0,
        "next_x": 1 - x,
        "next_y": y.copy(),
    }


@pytest.mark.parametrize("kind", ["category", "number"])
def test_a_contradicted_abstraction_is_shown_in_its_rows(kind):
    log, tasks = walks(), {"root": Task(["go"], relevant=["x"])}
    problem = Problem(gamma=0.9, state={"x": kind, "y": kind}, tasks=tasks)
    assert ohrl.check(log, problem).contradictions == 0
    log["next_y"][[6, 41]] ^= 1
    found = ohrl.check(log, problem)
    assert found.contradictions == 1
    assert "'y' is declared irrelevant to 'go'" in said(found, "Abstractions")
    assert "the table, row 7, row 42" in said(found, "Abstractions")


def test_a_suggested_abstraction_can_be_pasted(tmp_path):
    (path := tmp_path / "p.toml").write_text("gamma = 0.9\n[state]\nx = [0, 1]\ny = [0, 1]\n")
    found = ohrl.check(walks(), path)
    assert found.suggested == {"go": ["x"]}
    path.write_text(path.read_text() + str(found).split("\n\n")[-1])
    again = ohrl.check(walks(), path)
    assert not again.suggested and "Nothing in the log contradicts" in said(again, "Abstractions")


def test_a_baseline_that_breaks_a_rule_is_named(caplog):
    table = {"s": [0, 0, 1, 1, 1], "action": list("xyxxx"), "reward": [1, 0, 1, 2, 1]}
    problem = ohrl.Problem(
        horizon=1, state={"s": [0, 1]}, actions=["x", "y"], allow={"y": "s = 0"}, baseline="'y'"
    )
    assert "baseline would break a rule in 3 of 5 rows" in str(ohrl.check(table, problem))
    ohrl.evaluate("'x'", table, problem)
    assert "the baseline is scored as written" in caplog.text

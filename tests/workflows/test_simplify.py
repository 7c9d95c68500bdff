"""Short rules: what they keep of a policy, that they break no rule, and how they read."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ohrl
from ohrl.cli import main
from ohrl.learners.short_rule.partition import roundest
from tests.toys import Factored

PROBLEM = """
horizon = 1
actions = ["wait", "call", "o'mail"]
[state]
age = "number"
"Home <town>" = "category"
score = "number"
"""


def chosen(rule, frame):
    """What plain Polars makes of the SQL."""
    return frame.with_columns(chosen=pl.sql_expr(str(rule)))["chosen"]


def customers(rows, seed):
    """A table with exact rewards, and the best action in each row."""
    rng = np.random.default_rng(seed)
    age, town = rng.integers(18, 70, rows), rng.choice(["Ayr", "Bath", "Cork", "Deal"], rows)
    score = np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows))
    best = np.select(
        [np.isnan(score), (age >= 40) & np.isin(town, ["Ayr", "Cork"])], ["o'mail", "call"], "wait"
    )
    action = rng.choice(["wait", "call", "o'mail"], rows)
    columns = {"age": age, "Home <town>": town, "score": score, "action": action}
    return pl.DataFrame(columns | {"reward": 1.0 * (action == best)}, nan_to_null=True), best


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    (folder / "problem.toml").write_text(PROBLEM)
    customers(1_500, 0)[0].write_csv(folder / "log.csv")
    ohrl.fit(folder / "log.csv", folder / "problem.toml", out=folder)
    return folder


def test_the_rule_behind_the_rewards_is_recovered_in_the_users_words(folder):
    sql = (folder / "policy.sql").read_text()
    fresh, best = customers(2_000, 1)
    assert np.mean(chosen(sql, fresh).to_numpy() == best) > 0.98
    assert "score IS NULL" in sql
    assert "\"Home <town>\" IN ('Ayr', 'Cork')" in sql
    assert sql.count("WHEN") == 2


def test_the_command_prints_the_rule_and_the_report_draws_it(folder, capsys):
    paths = [str(folder / name) for name in ("policy.npz", "log.csv", "problem.toml")]
    assert not main(["simplify", *paths[:2], "--problem", paths[2]])
    assert capsys.readouterr().out == (folder / "policy.sql").read_text()
    page = (folder / "report.html").read_text()
    assert page.index("<h2>") == page.index("<h2>The policy in short")
    assert "share of gain" in page
    assert "<town>" not in page


def test_the_rule_is_cross_fitted_on_the_rows_it_came_from(folder):
    result = ohrl.evaluate(folder / "policy.sql", folder / "problem.toml", folder / "log.csv")
    assert result.cross_fitted
    assert result.value == pytest.approx(1, abs=0.05)


def test_the_text_of_a_rule_is_known_by_the_rows_it_came_from(tmp_path, caplog):
    def noise(seed):
        rng = np.random.default_rng(seed)
        columns = rng.integers([[30], [3]], size=(2, 1_500))
        table = {"s": columns[0], "action": columns[1], "reward": rng.normal(size=1_500)}
        return ohrl.read_log(table, ohrl.Problem(horizon=1, state={"s": "category"}))

    rule = ohrl.simplify(ohrl.fit(log := noise(0)), log, leaves=4)
    (path := tmp_path / "short.sql").write_text(f"{rule}\n")
    saved, itself = ohrl.evaluate(path, log), ohrl.evaluate(rule, log)
    assert saved.cross_fitted and (saved.verdict, itself.verdict) == ("cannot tell",) * 2
    assert not ohrl.evaluate(path, noise(1)).cross_fitted and "laid out as" in caplog.text


@pytest.mark.parametrize("leaves", [1, 2, 3])
def test_the_leaves_are_limited_and_their_shares_add_up(folder, leaves):
    rule = ohrl.simplify(folder / "policy.npz", folder / "log.csv", leaves)
    ends = [branch for branch in rule.branches if branch.action is not None]
    assert len(ends) <= leaves
    assert sum(leaf.rows for leaf in ends) == pytest.approx(1)
    assert sum(leaf.gain for leaf in ends) == pytest.approx(1)
    assert chosen(rule, customers(50, 2)[0]).null_count() == 0


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), leaves=st.integers(1, 6))
def test_it_keeps_to_the_hierarchy_in_states_that_the_log_lacks(seed, leaves):
    toy = Factored(seed)
    log = ohrl.collect(toy.problem(), 30, sampler="polled", seed=seed)
    rule = ohrl.simplify(ohrl.fit(log, learner="lspi"), log, leaves)
    states = [state for state in toy.states() if not toy.over(state)]
    frame = rule.problem.space.frame(np.array(states, dtype=float))
    for state, action in zip(states, chosen(rule, frame), strict=True):
        assert toy.chances(state)[rule.problem.actions.code(action)] > 0


def test_it_keeps_to_rules_with_definitions_chains_and_unknown_values(folder):
    problem = ohrl.load_problem(folder / "problem.toml").replace(
        define={"ratio": "score / age"}, allow={"call": "45 < age <= 60.5 OR ratio > 0.025"}
    )
    log = ohrl.read_log(folder / "log.csv", problem)
    rule, fresh = ohrl.simplify(ohrl.fit(log), log), customers(2_000, 3)[0]
    allowed = fresh["age"].is_between(46, 60) | (fresh["score"] / fresh["age"] > 0.025)
    calls = chosen(rule, fresh) == "call"
    assert calls.sum() > 100
    assert allowed.fill_null(False).filter(calls).all()
    with pytest.raises(ohrl.InputError, match="not those that the policy was fitted under"):
        ohrl.simplify(folder / "policy.npz", log)


def rule_for(frame, best):
    """The two-leaf rule from exact rewards for both actions in every row."""
    rows = [frame.with_columns(action=a, reward=1.0 * (best == a)) for a in (0, 1)]
    state = {c.name: "number" if c.dtype.is_numeric() else "category" for c in frame}
    log = ohrl.read_log(pl.concat(rows), ohrl.Problem(horizon=1, state=state))
    return ohrl.simplify(ohrl.fit(log, learner="trees" if "x" in state else "lspi"), log, 2)


def test_a_threshold_may_lie_in_a_tail():
    frame = pl.DataFrame({"x": np.random.default_rng(0).uniform(0, 1000, 4_000)})
    assert "x >= 990 THEN 1" in str(rule_for(frame, (frame["x"] >= 990).cast(int)))


def test_two_leaves_divide_a_hundred_labels():
    frame = pl.DataFrame({"shop": [f"s{k}" for k in range(100)]})
    best = pl.Series(np.random.default_rng(0).integers(2, size=100))
    assert (chosen(rule_for(frame, best), frame) == best).all()


@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), leaves=st.integers(2, 12))
def test_the_sql_does_what_the_drawn_tree_does(seed, leaves):
    rng = np.random.default_rng(seed)
    cells = {"n": [0, 1, 2, 3, None], "k": ["p", "q", "r", None], "action": [0, 1, 2]}
    frame = pl.DataFrame(list(product(*cells.values())), list(cells), orient="row")
    problem = ohrl.Problem(horizon=1, state={"n": "0..3", "k": "category"}, allow={2: "n != 1"})
    log = ohrl.read_log(frame.with_columns(reward=rng.normal(size=len(frame))), problem)
    rule, regions = ohrl.simplify(ohrl.fit(log, shrink=0), log, leaves), {}
    for branch in rule.branches:
        regions[branch.depth] = regions.get(branch.depth - 1, frame).filter(
            pl.sql_expr(branch.condition)
        )
        rows = regions[branch.depth]
        assert len(rows) / len(frame) == pytest.approx(branch.rows)
        if branch.action is not None:
            got = chosen(rule, rows).to_list()
            shares = {action: got.count(action) / len(frame) for action in got}
            assert {taken.action: taken.rows for taken in branch.taken} == pytest.approx(shares)
            assert branch.action in shares
            rows = rows.filter(pl.col("n") != 1) if branch.action == 2 else rows
            assert (chosen(rule, rows) == branch.action).all()


def test_with_enough_leaves_a_simulators_policy_is_kept_whole():
    run = ohrl.run("taxi", 2_000, episodes=0)
    score = ohrl.Yardstick(run.log.problem)
    rule = ohrl.simplify(run.policy, leaves=200)
    assert score(rule).score == pytest.approx(score(run.policy).score, abs=0.02)
    state = run.policy.table().row(7, named=True)
    assert rule.act(state) == state["action"]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (30.8, 31.2, 31),
        (6.41, 6.58, 6.5),
        (2, 3, 3),
        (-0.3, 4, 0),
        (-1260, -980, -1000),
        (0.0012, 0.0014, 0.0013),
    ],
)
def test_thresholds_are_round(low, high, expected):
    assert roundest(low, high) == expected


@pytest.mark.parametrize("leaves", [0, 2.5, 10**6])
def test_a_bad_number_of_leaves_is_named(folder, leaves):
    with pytest.raises(ohrl.InputError, match="leaves"):
        ohrl.simplify(folder / "policy.npz", leaves=leaves)

from itertools import product

import numpy as np
import polars as pl
import pytest

from ohrl import Problem
from ohrl.problem.permissions import implies_permission, permissions


def permission(text):
    state, define = dict.fromkeys("xy", "number"), {"high": "x > 0"}
    task = Problem(gamma=0.9, state=state, actions=["a", "b"], define=define, allow={"b": text})
    return task, permissions(task)[1]


@pytest.mark.parametrize(
    "text",
    ["x > 0", "0 <= x", "x <> 1 OR y < 0", "NOT x < 0", "NOT high", "high AND y IN (1, 2)",
     "x IS NULL OR x < 0", "x = y", "x + y > 0", "-2 < x < 0", "x NOT BETWEEN 0 AND 2",
     "coalesce(x, 1) = 1", "(x < 0) = false"],
)  # fmt: skip
def test_plain_polars_allows_the_same_where_nan_stands_for_unknown(text):
    task, sql = permission(text)
    states = np.array(list(product([-1, 1, np.nan], repeat=2)))
    expected = task.allowed(states)[:, 1].tolist()
    assert any(expected) and not all(expected)
    frame = pl.DataFrame(states, ["x", "y"])
    for table in (frame, frame.fill_nan(None)):
        assert table.select(pl.sql_expr(sql).fill_null(False)).to_series().to_list() == expected


def test_a_test_that_nan_fails_anyway_is_left_as_written():
    assert permission("x < 5 AND y BETWEEN 1 AND 2")[1] == "x < 5 AND y BETWEEN 1 AND 2"


def test_a_test_of_labels_may_imply_the_permission():
    state = {"shake": ["low", "high", "severe"], "x": "number"}
    task = Problem(gamma=0.9, state=state, actions=["a", "b"], allow={"b": "shake != 'severe'"})
    assert implies_permission(task, ["shake = 'low'", "x > 3"], 1)
    for doubtful in ("x > 3", "shake <> 'low'", "(shake = 'low' OR shake IS NULL)"):
        assert not implies_permission(task, [doubtful], 1)


@pytest.mark.parametrize(
    "text",
    ["s != 'Public'", "NOT public", "s NOT IN ('Public', 'it''s') AND t = 'a'", "s NOT LIKE 'Pu%'",
     "s IS NULL OR s <> 'Public'", "NOT (s = 'Public' AND t = 'a')", "NOT coalesce(public, false)"],
)  # fmt: skip
def test_a_label_in_another_spelling_never_gains_a_permission(text):
    state = {"s": ["Public", "Private", "it's"], "t": ["a", "b"]}
    rules = {"define": {"public": "s = 'Public'"}, "allow": {"b": text}}
    task = Problem(gamma=0.9, state=state, actions=["a", "b"], **rules).extended({"s": [None]})
    states, sql = np.array(list(product(range(4), range(2))), float), permissions(task)[1]
    frame, holds = task.space.frame(states), pl.sql_expr(sql).fill_null(False)
    assert frame.select(holds).to_series().to_list() == task.allowed(states)[:, 1].tolist()
    assert not len(pl.DataFrame({"s": ["Public ", "public"], "t": "a"}).filter(holds))

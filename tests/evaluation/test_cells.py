"""The verdict's regression tree and its calibration, against scikit-learn's."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeRegressor

from ohrl.evaluation.cells import cells
from ohrl.evaluation.regression import _recalibrated


@pytest.mark.parametrize("unknown", [0, 0.2])
def test_the_cells_are_the_leaves_of_cart(unknown, monkeypatch):
    monkeypatch.setattr("ohrl.evaluation.cells._BATCH", 1000)
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(2000, 3)), rng.integers(4, size=2000)]
    y = np.c_[x[:, 0] ** 2, np.sin(x[:, 1]) + x[:, 3]]
    x[rng.random(x.shape) < unknown] = np.nan
    followed, visits = np.arange(1600), 1 + rng.random(1600)
    tree = DecisionTreeRegressor(min_samples_leaf=20, max_leaf_nodes=20, random_state=0)
    tree.fit(x[followed], y[followed], visits)
    cell, read = cells(x, y, followed, visits)
    leaves = np.unique(tree.apply(x[followed]), return_inverse=True)[1]
    assert leaves.max() == 19
    assert cell[followed].tolist() == leaves.tolist()
    assert read.tolist() == [True, True, False, True]


def test_summaries_that_do_not_vary_leave_one_cell():
    x = np.random.default_rng(0).normal(size=(400, 2))
    cell, read = cells(x, np.full((400, 2), 0.3), np.arange(400), np.ones(400))
    assert not cell.any()
    assert not read.any()


def test_mild_odds_are_scaled_as_by_logistic_regression():
    rng = np.random.default_rng(0)
    odds, weight = rng.normal(size=1000), 0.5 + rng.random(1000)
    event = rng.random(1000) < expit(2 * odds - 1)
    line = LogisticRegression(tol=1e-10).fit(odds[:, None], event, weight / weight.mean())
    assert line.coef_[0, 0] > 1.5
    expected = line.decision_function(odds[:, None])
    assert _recalibrated(odds, odds, event, weight) == pytest.approx(expected, abs=1e-4)
    assert _recalibrated(odds, -odds, event, weight) is odds

"""Files that a release wrote open in every later one. The fixtures are never written again."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ohrl
from ohrl.policy.file import VERSION
from ohrl.registry import ACTION_VALUES

FIXTURES = Path(__file__).parent / "fixtures"


def named(path):
    return f"{path.parent.name}/{path.name}"


def test_every_format_has_its_fixtures():
    for version in range(1, VERSION + 1):
        assert (FIXTURES / f"format-{version}" / "tabular.npz").exists()


def test_the_present_format_has_a_fixture_of_every_kind_of_policy():
    paths = FIXTURES.glob(f"format-{VERSION}/*.npz")
    assert {ohrl.load_policy(path).values.kind for path in paths} == set(ACTION_VALUES)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format-*/*.npz")), ids=named)
def test_a_policy_decides_as_it_did(path):
    expected = pl.read_csv(path.with_suffix(".csv"))
    found = ohrl.act(path, expected.drop("action", "value", "basis"))
    assert_frame_equal(found, expected, check_dtypes=False, rel_tol=1e-6, abs_tol=1e-6)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format-*/log.*")), ids=named)
def test_a_log_reads_whole(path):
    log = ohrl.read_log(path, path.with_name("problem.toml"))
    assert_frame_equal(log.frame(), pl.read_parquet(path.with_suffix(".parquet")))


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format-*/one-hot.npz")), ids=named)
def test_a_policy_still_knows_the_log_that_it_was_fitted_on(path):
    assert ohrl.evaluate(
        path, path.with_name("problem.toml"), path.with_name("log.csv")
    ).cross_fitted

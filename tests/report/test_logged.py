import numpy as np
import polars as pl

import ohrl
from ohrl.learners.tabular import tabular_lspi
from ohrl.logs.counts import Counts
from ohrl.report.differences import _middle_halves

PROBLEM = ohrl.Problem(gamma=0.9, state={"<i>": "category"}, name="<u>")
TABLE = pl.DataFrame(
    {
        "<i>": "<script>",
        "action": ["<b>", "<b>", "$x$"] * 50,
        "reward": [0, 0, 1] * 50,
        "next_<i>": "end",
        "terminated": True,
    }
)


def test_the_verdict_comes_first_and_labels_stay_text(tmp_path):
    ohrl.fit(TABLE, PROBLEM, out=tmp_path)
    page = (tmp_path / "report.html").read_text()
    parts = ["Better: ", "held all that drove", "otherwise in 100 of 150 rows", "Audit: "]
    places = [page.index(part) for part in parts]
    assert places == sorted(places)
    assert "&lt;script&gt;" in page
    assert not any(tag in page for tag in ("<script>", "<b>", "<i>", "<u>"))


def test_a_failure_to_estimate_keeps_the_policy(tmp_path, caplog):
    def learner(log, options):
        if len(log) < 150:
            raise RuntimeError("too few rows")
        return tabular_lspi(Counts.of(log), options)

    ohrl.fit(TABLE, PROBLEM, out=tmp_path, learner=learner)
    assert ohrl.load_policy(tmp_path / "policy.npz").act({"<i>": "<script>"}) == "$x$"
    page = (tmp_path / "report.html").read_text()
    assert "Cannot tell" in page
    assert "too few rows" in page
    assert "too few rows" in caplog.text


def test_the_middle_half_of_a_number_is_that_of_its_known_values():
    values = np.array([np.nan, 5, 4, 3, 2, 1, np.nan, np.nan, np.nan])
    assert _middle_halves(values, np.array([0] * 8 + [1])) == ["2 to 4", "unknown"]

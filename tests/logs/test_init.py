import tomllib
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import ohrl
from ohrl.cli import main


def test_a_log_with_default_columns_needs_no_answer(tmp_path, capsys):
    log = ohrl.collect("taxi", 300, sampler="polled", out=tmp_path / "log.parquet")
    assert main(["init", str(tmp_path / "log.parquet")]) == 0
    (path := tmp_path / "p.toml").write_text(text := capsys.readouterr().out, encoding="utf-8")
    assert text.count("# QUESTION") == 1  # gamma
    assert ohrl.read_log(tmp_path / "log.parquet", path).frame().equals(log.frame())


def test_a_raw_table_works_once_its_questions_are_answered(tmp_path):
    rng = np.random.default_rng(0)
    table = {
        "Site": np.repeat(["north", "south"], 100),
        "Pump": np.repeat(np.arange(10), 20),
        "Week": np.tile(np.arange(20), 10),
        "Wear level": rng.integers(4, size=200),
        "Heat": rng.normal(size=200),
        "Remark": [f"note {i}" for i in range(200)],
        "Treatment": rng.choice(["oil", "wait"], 200),
    }
    text = ohrl.init(table)
    draft = tomllib.loads(text)
    assert draft["state"] == {"Site": "category", "Wear level": "category", "Heat": "number"}
    assert draft["log"] == {"action": "Treatment", "episode": "Pump", "time": "Week"}
    path = tmp_path / "p.toml"
    answers = [
        ("as reward = ", '# reward = "..."', "reward = '-\"Wear level\"'"),
        ("nothing says why", '# ends = "cut"', 'ends = "cut"'),
    ]
    for complaint, question, answer in answers:
        path.write_text(text, encoding="utf-8")
        with pytest.raises(ohrl.InputError, match=complaint):
            ohrl.check(table, path)
        text = text.replace(question, answer)
    path.write_text(text, encoding="utf-8")
    assert (ohrl.check(table, path).transitions, ohrl.check(table, path).episodes) == (190, 10)


def test_names_and_labels_stay_text():
    name = 'a"]\n[env]\x7f😀'
    table = pl.DataFrame(
        {name: ["x\n[env]", "y\u2028"], "new " + name: "x", "action": 1, "reward": 0}
    )
    draft = tomllib.loads(ohrl.init(table))
    assert draft.keys() == {"gamma", "state", "log"}
    assert draft["log"]["next_state"] == {name: "new " + name}


def sheet(weeks):
    rng, size = np.random.default_rng(0), 6 * len(weeks)
    return pl.DataFrame(
        {
            "Shop": np.repeat([f"S{i}" for i in range(6)], len(weeks)),
            "Week starting": [f"{date(2025, 1, 6) + timedelta(weeks=w):%d/%m/%Y}" for w in weeks]
            * 6,
            "On hand": rng.integers(9, size=size),
            "Order qty": 5 * rng.integers(3, size=size),
            "Units sold": rng.integers(6, size=size),
            "Profit (€)": rng.normal(size=size).round(2),
            "Notes": [("promo", None)[i] for i in rng.integers(2, size=size)],
        }
    )


@pytest.mark.parametrize("order", ["Shop", "Week starting", "Profit (€)"])
def test_an_ordinary_sheet_needs_only_its_ending(tmp_path, order):
    sheet(range(20)).sort(order).write_csv(log := tmp_path / "stock.csv", separator=";")
    text = ohrl.init(log).replace('# ends = "cut"', 'ends = "cut"')
    draft = tomllib.loads(text)
    assert list(draft["state"]) == ["On hand", "Notes"] and "gaps" not in text
    roles = [draft["log"][role] for role in ("episode", "time", "action", "reward")]
    assert roles == ["Shop", "Week starting", "Order qty", "Profit (€)"]
    (path := tmp_path / "p.toml").write_text(text, encoding="utf-8")
    policy = ohrl.fit(log, path)
    assert policy.problem.space.variables[1].labels == ["promo", None]
    assert len(ohrl.act(policy, log)) == 120


def test_gaps_are_asked_about_and_left_open():
    text = ohrl.init(sheet([0, 1, 2, 4, 5, 6]))
    assert "6 gaps" in text and "row 3" in text and '# gaps = "cut"' in text
    assert "gaps" not in tomllib.loads(text)["log"]


def test_costs_ticks_and_runs_without_dates():
    table = {
        "Machine": np.repeat(list("abc"), 4),
        "WeekNo": [1, 2, 3, 4] * 3,
        "Lead time": [3, 1, 2] * 4,
        "Serviced": ["x", None, None] * 4,
        "Running cost": np.arange(12) % 5,
    }
    expected = {
        "episode": "Machine",
        "action": '"Serviced" IS NOT NULL',
        "reward": '-"Running cost"',
    }
    assert tomllib.loads(ohrl.init(table))["log"] == expected | {"time": "WeekNo"}
    del table["WeekNo"]
    assert tomllib.loads(ohrl.init(table))["log"] == expected


def accepted(table, tmp_path):
    """The draft for a table, and the log that it reads with no answer given."""
    (path := tmp_path / "p.toml").write_text(text := ohrl.init(table), encoding="utf-8")
    assert ohrl.check(table, path).transitions
    return tomllib.loads(text), ohrl.read_log(table, path)


def test_the_next_action_is_no_variable(tmp_path):
    table = {"s": [0, 1], "action": ["x", "y"], "reward": [1, 2], "next_s": [1, 0]}
    draft, _ = accepted(table | {"next_action": ["y", "x"]}, tmp_path)
    assert list(draft["state"]) == ["s"] and draft["log"]["action"] == "action"


@pytest.mark.parametrize("paired", [False, True])
def test_each_column_of_an_array_is_a_variable(tmp_path, paired):
    seen = np.random.default_rng(0).normal(size=(31, 2))
    table = {"observations": seen[:-1], "actions": np.arange(30) % 2, "rewards": np.arange(30)}
    table |= {"terminals": np.arange(30) % 11 == 7, "timeouts": np.arange(30) == 29}
    draft, log = accepted(table | {"next_observations": seen[1:]} if paired else table, tmp_path)
    assert draft["state"] == {"observations_0": "number", "observations_1": "number"}
    assert log.states[log.target[0]].tolist() == seen[1].tolist()


@pytest.mark.parametrize("of_treatment", [False, True])
def test_single_decisions_get_their_horizon_probability_and_group(tmp_path, of_treatment):
    rng = np.random.default_rng(0)
    age = rng.integers(18, 80, size=600)
    chance = 0.1 + 0.3 * (age > 50)
    treated = rng.random(600) < chance
    own = np.where(treated, chance, 1 - chance)
    table = {
        "customer": rng.permutation(600) + 1000,
        "store_id": rng.integers(40, size=600),
        "date": [date(2024, 1, 1 + i // 200) for i in range(600)],
        "age": age,
        "visits": np.where(rng.random(600) < 0.1, np.nan, rng.integers(30, size=600)),
        "treatment": treated.astype(int),
        "click": rng.integers(2, size=600),
        "propensity_score": chance if of_treatment else own,
    }
    draft, log = accepted(table, tmp_path)
    assert draft["horizon"] == 1 and draft["state"] == {"age": "number", "visits": "number"}
    assert (draft["log"]["reward"], draft["log"]["group"]) == ("click", "store_id")
    assert log.probability == pytest.approx(own)


def test_episodes_that_all_end_at_one_length_get_a_horizon(tmp_path):
    visit = np.tile(np.arange(3), 20)
    table = {"patient_id": np.repeat(np.arange(20), 3), "visit": visit, "s": np.arange(60) % 7}
    table |= {"action": np.arange(60) % 2, "reward": visit, "done": visit == 2}
    draft, _ = accepted(table, tmp_path)
    assert (draft["horizon"], draft["log"]["time"], list(draft["state"])) == (3, "visit", ["s"])


def test_numbered_actions_become_stages(tmp_path):
    table = {"id": [1, 2, 3, 4], "A1": list("aabb"), "A2": list("cdcd"), "Y": [1, 5, 3, 2]}
    draft, log = accepted(table, tmp_path)
    assert draft["allow"]["c"] == "step IN (1)"
    decided = ohrl.act(ohrl.fit(log, shrink=0), {"A1": [None, "a"], "step": [0, 1]})
    assert decided.select("action", "value").rows() == [("a", 5), ("d", 5)]


@pytest.mark.parametrize("rows", ["0,1,0.5,1\n1,0,2,0\n", "a,x,1,b\nb,x,2,a\n"])
def test_a_table_without_a_header_is_asked_about(tmp_path, rows):
    (path := tmp_path / "log.csv").write_text(rows)
    with pytest.raises(ohrl.InputError, match="header"):
        ohrl.init(path)


def test_actions_that_stand_in_the_rows_they_led_to_get_lead(tmp_path):
    table = {"episode": [1, 1, 2, 2], "s": list("ABAC"), "reward": [0, 1, 0, 0]}
    table |= {"action": ["start", "hint", "start", "quiz"], "done": [0, 1, 0, 1]}
    _, log = accepted(table, tmp_path)
    assert log.frame().select("s", "action", "reward", "terminated").rows() == [
        ("A", "hint", 1, True),
        ("A", "quiz", 0, True),
    ]


def test_years_and_months_make_one_clock_and_nested_ids_a_group():
    row = np.arange(144)
    table = {"owner_id": row // 48, "shop_id": row // 24, "Year": 2020 + row // 12 % 4}
    table |= {"Month": 1 + row % 12, "stock": row % 5, "order": row % 2, "profit": row % 7}
    log = tomllib.loads(ohrl.init(table))["log"]
    assert [log[key] for key in ("time", "episode", "group")] == [
        "12 * Year + Month",
        "shop_id",
        "owner_id",
    ]


def test_a_trial_without_covariates_has_one_state(tmp_path):
    table = {"id": [1, 2, 3], "cohort": ["control", "new", "new"], "converted": ["no", "yes", "no"]}
    _, log = accepted(table, tmp_path)
    assert len(log.states) == 1 and log.reward.tolist() == [0, 1, 0]
    assert ohrl.act(ohrl.fit(log, shrink=0), {"id": [4]})["action"].to_list() == ["new"]


def test_a_customer_number_is_a_group_and_a_count_beside_numbers_is_a_number():
    rng = np.random.default_rng(0)
    table = {"Customer No": [f"{k:05}" for k in rng.integers(300, size=600)]}
    table |= {"Late": rng.poisson(1, size=600), "Owed": rng.random(600)}
    table |= {"action": rng.integers(2, size=600), "reward": rng.random(600)}
    draft = tomllib.loads(ohrl.init(table))
    assert draft["state"] == {"Late": "number", "Owed": "number"}
    assert draft["log"]["group"] == "Customer No"

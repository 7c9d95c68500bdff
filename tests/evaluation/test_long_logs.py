"""A long log is scored by its counts or on its sample, with the verdict that all its rows give."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import pytest

import ohrl
from benchmarks import families
from benchmarks.worlds import garnet, machine
from ohrl.evaluation.condensed import _two_points
from ohrl.logs.rewards import Rewards
from ohrl.logs.summary import Wanted

WORLD, SAMPLE = garnet(size=6, actions=3), 5_000
RULE = "state % 3"


@pytest.fixture
def shorten_logs(monkeypatch):
    """Call it, and from then on a log of more than `SAMPLE` rows is long."""

    def shorten():
        for module in ("check", "evaluate", "ways"):
            sampled = lambda rows=SAMPLE, **more: Wanted(rows, **more)  # noqa: E731
            monkeypatch.setattr(f"ohrl.workflows.{module}.Wanted", sampled)
        monkeypatch.setattr("ohrl.workflows.fit.SAMPLE_ROWS", SAMPLE)
        monkeypatch.setattr("ohrl.logs.stream.SHARD_ROWS", 4_000)
        monkeypatch.setattr("ohrl.logs.summary._MANY_GROUPS", 40)

    return shorten


def noisy(seed=0, episodes=800, lasting=0.0):
    """A frame whose rewards have noise, of which a part may last through an episode."""
    log, rng = WORLD.log(episodes, seed), np.random.default_rng(seed)
    noise = rng.normal(size=len(log)) + lasting * rng.normal(size=episodes)[log.episode]
    return replace(log, reward=log.reward + noise).frame()


def with_chances(frame):
    chance = WORLD.behaviour[frame["state"].to_numpy(), frame["action"].to_numpy()]
    return frame.with_columns(probability=chance)


def in_groups(frame, size):
    return frame.with_columns(episode_group=pl.format("p{}", pl.col("episode") // size))


ROW = pl.int_range(pl.len())
LOGS = {
    "plain": noisy,
    "lasting noise": partial(noisy, lasting=2),
    "probabilities": lambda: with_chances(noisy()),
    "unknown outcomes": lambda: noisy().with_columns(reward=pl.when(ROW % 7 > 0).then("reward")),
    "durations": lambda: noisy().with_columns(step_duration=1 + pl.col("action") % 2),
    "no episodes": lambda: noisy().drop("episode", "time"),
    "repeats": lambda: noisy().drop("episode", "time").with_columns(sample_weight=1 + ROW % 3),
    "small groups": lambda: in_groups(noisy(), 2),
}


@pytest.mark.parametrize("name", LOGS)
def test_counts_give_the_verdict_of_all_the_rows(shorten_logs, name):
    whole = ohrl.evaluate(RULE, frame := LOGS[name](), WORLD.problem)
    shorten_logs()
    long = ohrl.evaluate(RULE, frame, WORLD.problem)
    assert long.scored == "all" and "Every transition was scored" in str(long)
    assert (long.value, long.logged_value) == pytest.approx((whole.value, whole.logged_value))
    assert long.over_single_action.gain == pytest.approx(whole.over_single_action.gain)
    assert long.high - long.low == pytest.approx(whole.high - whole.low, rel=0.15)
    assert long.gain - long.gain_low == pytest.approx(whole.gain - whole.gain_low, rel=0.15)
    assert long.episodes == whole.episodes
    assert name == "repeats" or long.transitions == whole.transitions
    assert long.unknown_outcomes == whole.unknown_outcomes


def test_two_rows_keep_a_cells_mean_and_variance_and_a_rare_event():
    reward = np.append(np.random.default_rng(0).normal(size=50), [7, 7, np.nan, *[0] * 97])
    cell, value, weight = _two_points(Rewards.of(reward, np.repeat([0, 1], [50, 100]), 2))
    rows = np.repeat(value, weight.astype(int))[np.argsort(np.repeat(cell, weight.astype(int)))]
    assert (rows[:50].mean(), rows[:50].var()) == pytest.approx(
        (reward[:50].mean(), reward[:50].var())
    )
    assert np.sort(rows[50:]) == pytest.approx(np.sort(reward[50:]), nan_ok=True)


def test_what_counts_cannot_adjust_for_is_scored_on_the_sample(shorten_logs):
    shorten_logs()
    day = np.arange(12_000) // 100
    rng = np.random.default_rng(0)
    action, reward = rng.random(len(day)) < 0.2 + day / 200, day / 60 + rng.normal(size=len(day))
    log = families.log_of({"s": day % 2}, action, reward, columns={"day": day}, log={"time": "day"})
    result = ohrl.evaluate("1", log)
    assert (result.scored, result.adjusted_for) == ("sample", ["the calendar"])
    assert result.gain_low < 0 < result.gain_high
    assert "5,000 of the log's 12,000 transitions" in str(result)


def one_long_episode(action, reward):
    table = {
        "s": np.arange(len(action)) % 2,
        "action": 1 * action,
        "reward": reward,
        "episode": 0 * action,
    }
    return ohrl.read_log(table, ohrl.Problem(gamma=0.5, state={"s": [0, 1]}, log={"ends": "cut"}))


def test_a_very_long_episode_is_sampled_throughout(shorten_logs):
    shorten_logs()
    rng, step = np.random.default_rng(0), np.arange(30_000)
    action, noise = rng.random(len(step)) < 0.5, rng.normal(size=len(step))
    early = ohrl.evaluate(
        "1", one_long_episode(action, action * np.where(step < 6_000, 1, -1) + noise)
    )
    assert early.gain_low < -0.6 < early.gain_high < 0 and "stretches of steps" in str(early)
    action = rng.random(len(step)) < np.where(step < 15_000, 0.2, 0.8)
    drifting = ohrl.evaluate("1", one_long_episode(action, (step >= 15_000) + noise))
    assert (drifting.verdict, drifting.adjusted_for) == ("cannot tell", ["the calendar"])


def test_a_poor_draft_does_not_make_a_good_policy_worse():
    def learner(log, options):
        sign = -1 if options.draft else 1
        policy = ohrl.fit(replace(log, reward=sign * log.reward), learner="lspi")
        return replace(policy, fitted={"draft": options.draft})

    policy = ohrl.fit(log := WORLD.log(300, 0), learner=learner)
    result = ohrl.evaluate(policy, log, refit=ohrl.Options(learner=learner))
    assert result.gain < 0 < WORLD.worth(policy) - WORLD.worth() < result.gain_high


def test_a_few_large_groups_are_still_the_units(shorten_logs):
    shorten_logs()
    result = ohrl.evaluate(RULE, in_groups(noisy(), 40), WORLD.problem)
    assert (result.scored, result.groups) == ("sample", 20)


def test_a_named_column_is_scored_on_the_sample(shorten_logs):
    shorten_logs()
    frame = noisy().with_columns(advice=pl.col("state") % 3)
    named, rule = (ohrl.evaluate(way, frame, WORLD.problem) for way in ("advice", RULE))
    assert named.low < rule.value < named.high and named.scored == "sample"


def test_the_default_fit_and_its_audit_use_every_row(shorten_logs, tmp_path):
    noisy().write_parquet(path := tmp_path / "log.parquet")
    task = WORLD.problem.replace(allow={"2": "state > 0"})
    whole, checked = ohrl.fit(path, task), ohrl.check(path, task)
    shorten_logs()
    policy, again = ohrl.fit(path, task, out=tmp_path / "out"), ohrl.check(path, task)
    assert policy.table()["value"].to_numpy() == pytest.approx(whole.table()["value"].to_numpy())
    assert policy.fitted["verdict"].startswith("Better")
    assert "of 20,000 rows" in (tmp_path / "out" / "report.html").read_text()
    assert "judged on a random sample" in again.findings["What was read"].pop()
    assert again == checked and checked.rule_breaks > 0


def test_a_policy_knows_its_long_log(shorten_logs):
    shorten_logs()
    policy = ohrl.fit(own := noisy(), WORLD.problem)
    more = pl.concat([own, noisy(2, 200).with_columns(pl.col("episode") + 800)])
    results = [ohrl.evaluate(policy, log, WORLD.problem) for log in (own, more, noisy(1))]
    assert [result.cross_fitted for result in results] == [True, True, False]
    truth = WORLD.worth(policy) - WORLD.worth()
    assert all(result.gain_low < truth < result.gain_high for result in results)


def test_one_fold_is_scored_where_the_cells_are_many(shorten_logs, monkeypatch):
    shorten_logs()
    monkeypatch.setattr("ohrl.evaluation.condensed._MOST_ROWS", 100)
    policy = ohrl.fit(frame := noisy(), WORLD.problem)
    result = ohrl.evaluate(policy, frame, WORLD.problem)
    assert result.cross_fitted and "A random third" in str(result)
    assert result.transitions == pytest.approx(20_000 / 3, rel=0.15)
    assert result.gain_low < WORLD.worth(policy) - WORLD.worth() < result.gain_high


def test_trees_learn_from_the_sample_and_all_rows_score_them(shorten_logs):
    shorten_logs()
    policy = ohrl.fit(frame := noisy(), WORLD.problem, learner="trees")
    assert "learned from a random sample of whole episodes" in policy.notes[0]
    result = ohrl.evaluate(policy, frame.reverse(), WORLD.problem)  # which has another sample
    assert result.cross_fitted and result.transitions == 20_000


def test_too_many_states_and_actions_are_refused(monkeypatch):
    monkeypatch.setattr("ohrl.evaluation.judge._MOST_PAIRS", 50)
    with pytest.raises(ohrl.InputError, match="limit of a verdict is 50"):
        ohrl.evaluate(RULE, WORLD.log(20, 0))


def test_linear_lspi_learns_from_every_row(shorten_logs):
    shorten_logs()
    assert ohrl.fit(machine().log(200, 0), shrink=0).logged.sum() == 8_000

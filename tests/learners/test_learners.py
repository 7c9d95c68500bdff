"""What every learner promises."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ohrl
from ohrl.learners.learner import learn
from tests.toys import Factored, log_of

every_learner = pytest.mark.parametrize(
    ("learner", "features"),
    [
        ("lspi", None),
        ("lspi", {"kind": "polynomial"}),
        ("model", None),
        ("ralp", None),
        ("ralp", {"kind": "polynomial"}),
        ("trees", None),
    ],
)


def decisions(policy, toy):
    return policy.decide(np.array(toy.states(), dtype=float), live=True)


@every_learner
@settings(max_examples=8)
@given(
    seed=st.integers(0, 10**6),
    samples=st.integers(1, 80),
    untried=st.sampled_from(["avoid", "zero"]),
)
def test_no_policy_takes_an_inhibited_action_though_the_log_does(
    learner, features, seed, samples, untried
):
    toy = Factored(seed)
    log = ohrl.collect(toy.problem().flat(), samples, sampler="flat", seed=seed)
    policy = ohrl.fit(
        log, toy.problem().replace(features=features), learner=learner, untried=untried
    )
    found = decisions(policy, toy)
    assert np.isfinite(found.value).all()
    for state, action in zip(toy.states(), found.action, strict=True):
        assert action == -1 if toy.over(state) else toy.chances(state)[action] > 0


@every_learner
def test_a_policy_is_the_same_when_fitted_again_and_when_loaded(learner, features, tmp_path):
    toy = Factored(3)
    log = ohrl.collect(toy.problem().replace(features=features), 60, sampler="polled")
    policy = ohrl.fit(log, learner=learner)
    policy.save(tmp_path / "policy.npz")
    for other in (ohrl.fit(log, learner=learner), ohrl.load_policy(tmp_path / "policy.npz")):
        np.testing.assert_equal(vars(decisions(other, toy)), vars(decisions(policy, toy)))
        assert other.table().equals(policy.table())


@every_learner
def test_a_delayed_prize_beats_a_quick_one(learner, features):
    log = log_of(
        ["A,quick,1,END", "A,wait,0,B", "B,quick,5,END", "B,wait,0,A"] * 20, features=features
    )
    policy = ohrl.fit(log, learner=learner)
    assert [policy.act({"s": s}) for s in "AB"] == ["wait", "quick"]


def test_a_learner_of_your_own_plugs_in():
    def contrary(log, options):
        return learn(replace(log, reward=-log.reward), ohrl.Options())

    assert ohrl.fit(log_of(["A,x,1,END", "A,y,0,END"]), learner=contrary).act({"s": "A"}) == "y"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shrnk": 0}, "did you mean 'shrink'"),
        ({"learner": "rlap"}, "did you mean 'ralp'"),
        ({"shrink": -1}, "from 0 up"),
        ({"psi": float("inf")}, "finite"),
        ({"psi": None}, "finite"),
        ({"untried": "0"}, "choose from 'avoid', 'zero'"),
        ({"seed": 1.5}, "whole number"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ohrl.InputError, match=message):
        ohrl.fit(log_of(["A,x,1,END"]), **options)


@pytest.mark.parametrize(("plenty", "chosen"), [(10**6, "model"), (300, "lspi")])
def test_the_default_is_the_same_read_whole_or_in_shards(plenty, chosen, tmp_path, monkeypatch):
    monkeypatch.setattr("ohrl.learners.auto.PLENTY", plenty)
    ohrl.collect("taxi", 1500, sampler="polled", out=(path := tmp_path / "log.parquet"))
    whole = ohrl.fit(path, "taxi")
    monkeypatch.setattr("ohrl.logs.stream.SHARD_ROWS", 100)
    assert whole.fitted["learner"] == chosen
    assert ohrl.fit(path, "taxi").table().equals(whole.table())

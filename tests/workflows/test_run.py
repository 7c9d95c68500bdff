import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import polars as pl
import pytest

import ohrl
from ohrl.cli import main
from ohrl.evaluation.exact import Yardstick
from ohrl.files import exclusive
from tests.toys import Factored, log_of

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def test_the_main_job(capsys):
    assert main(["run", "taxi", "--out", "out"]) == 0
    assert "against an optimum of -3.763" in capsys.readouterr().out
    names = {path.name for path in Path("out").iterdir()}
    assert names == {"log.parquet", "policy.npz", "policy.csv", "policy.sql", "report.html"}
    assert len(pl.read_parquet("out/log.parquet")) <= 20_000
    policy = ohrl.load_policy("out/policy.npz")
    exact = Yardstick(policy.problem.replace(env=ohrl.load_problem("taxi").env))(policy)
    assert exact.optimum == pytest.approx(-3.76315, abs=1e-5)
    assert exact.score == pytest.approx((exact.value + 10) / (10 - 3.76315), abs=1e-5)
    assert exact.score >= 0.99
    assert policy.act({"row": 0, "col": 3, "passenger": "R", "destination": "B"}) in (
        "south",
        "west",
    )
    assert pl.read_csv("out/policy.csv").columns[4:] == [
        "action",
        "value",
        "margin",
        "samples",
        "basis",
    ]

    assert (
        main(["evaluate", "out/policy.npz", "--problem", "taxi", "--episodes", "500", "--json"])
        == 0
    )
    found = json.loads(capsys.readouterr().out)
    assert found["low"] < exact.value < found["high"] < found["low"] + 1

    assert (
        main(["fit", "out/log.parquet", "--problem", "taxi", "--out", "again", "--no-report"]) == 0
    )
    assert Path("again/policy.csv").read_text() == Path("out/policy.csv").read_text()


@pytest.mark.parametrize(
    ("env", "state", "gamma", "samples", "least"),
    [
        ("FrozenLake-v1", 'cell = "category"', 0.99, 20_000, 0.4),
        ("CliffWalking-v1", 'cell = "category"', 1, 20_000, -13),
        (
            "Blackjack-v1",
            'hand = "category"\ndealer = "category"\nace = [false, true]',
            1,
            5000,
            -0.15,
        ),
    ],
)
def test_gymnasiums_problems_run_from_a_few_lines(env, state, gamma, samples, least):
    Path("p.toml").write_text(f'gamma = {gamma}\n[state]\n{state}\n[env]\nid = "{env}"')
    trial = ohrl.run("p.toml", samples, episodes=2000 if env.startswith("Black") else 5).trial
    assert (trial.exact or trial.simulated).value >= least - 1e-9


def test_a_policy_that_walks_into_a_wall_is_stopped():
    problem = ohrl.Problem(gamma=1, state={"s": "category"}, env="CliffWalking-v1")
    westward = ohrl.fit(log_of(["36,3,-1,END"], gamma=1, actions=[0, 1, 2, 3]))
    found = ohrl.evaluate(westward, problem, episodes=2)
    assert (found.value, found.cut, found.steps) == (-10_000, 2, 20_000)


@pytest.mark.parametrize("episodes", [0, 7])
def test_every_simulator_step_is_accounted_for(episodes):
    toy = Factored(0)
    trial = ohrl.run(toy.problem(), 200, out="out", episodes=episodes).trial
    assert toy.steps == 200 + trial.steps
    assert trial.steps == (trial.simulated.steps if episodes else 0)


def test_the_short_rule_is_simulated_within_the_default_limit_on_steps():
    toy = Factored(0)
    trial = ohrl.run(toy.problem(), 200, out="out").trial
    assert trial.rule.steps > 0
    assert toy.steps == 200 + trial.steps <= 600


def test_a_model_that_the_samples_contradict_gives_no_exact_value():
    taxi = ohrl.load_problem("taxi")
    fickle = taxi.replace(env=ohrl.Env("Taxi-v4", {"fickle_passenger": True}))
    assert ohrl.run(fickle, 100, episodes=1).trial.exact is None


def contents():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


@pytest.mark.parametrize("writes", [0, 1, 2, 3])
def test_a_full_disk_leaves_every_file_whole(monkeypatch, capsys, writes):
    ohrl.run("taxi", 300, out="out", episodes=0)
    before, fsync, calls = contents(), os.fsync, iter(range(100))

    def full(descriptor):
        if next(calls) >= writes:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", full)
    assert (
        main(["fit", "out/log.parquet", "--problem", "taxi", "--out", "out", "--untried", "zero"])
        == 2
    )
    assert "No space left on device" in capsys.readouterr().err
    if writes < 3:
        assert contents() == before
    else:  # only the report failed, and the earlier one was of another policy
        assert set(contents()) == set(before) - {"report.html"}
        assert len(ohrl.load_policy("out/policy.npz").table()) == len(pl.read_csv("out/policy.csv"))


@pytest.mark.parametrize("command", [["run", "taxi"], ["fit", "log.csv", "--problem", "taxi"]])
def test_two_runs_cannot_share_a_folder(capsys, command):
    ohrl.collect("taxi", 10, out="log.csv")
    with exclusive("out/policy.npz"):
        assert main([*command, "--out", "out"]) == 2
    assert "another run is writing" in capsys.readouterr().err
    assert not contents()


@pytest.mark.parametrize(
    ("changes", "learner", "message"),
    [
        ({"features": {"kind": "tyles"}}, "lspi", "did you mean 'tiles'"),
        ({"gamma": 1}, "ralp", "gamma below 1"),
    ],
)
def test_what_the_learner_would_refuse_costs_no_step(changes, learner, message):
    toy = Factored(0)
    with pytest.raises(ohrl.InputError, match=message):
        ohrl.run(toy.problem().replace(**changes), learner=learner)
    assert toy.steps == 0


def test_a_file_of_the_users_is_not_taken_for_an_earlier_result(capsys):
    ohrl.collect("taxi", 50, sampler="polled", out="out/policy.csv")
    Path("out/report.html").write_text("<title>Annual report</title>")
    before, fit = contents(), ["fit", "out/policy.csv", "--problem", "taxi", "--out", "out"]
    assert main(fit) == 2
    assert "ohrl did not write it" in capsys.readouterr().err
    assert contents() == before
    Path("out/policy.csv").rename("log.csv")
    fit[1] = "log.csv"
    assert main(fit) == 2
    assert main([*fit, "--no-report"]) == main([*fit, "--no-report"]) == 0
    assert contents()["report.html"] == before["report.html"]
    assert main([*fit, "--overwrite"]) == main(fit) == 0


@pytest.mark.parametrize(("gamma", "said"), [(0.99, True), (0.5, False)])
def test_a_return_that_the_time_limit_cuts_short_says_so(gamma, said):
    problem = Factored(0).problem().replace(gamma=gamma)
    assert ("in the first 12 steps," in str(ohrl.run(problem, 50, episodes=20))) == said


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_kill_9_while_writing_leaves_the_earlier_results_whole():
    ohrl.run("taxi", 300, out="out", episodes=0, report=False)
    before, fit = (
        contents(),
        ["fit", "out/log.parquet", "--problem", "taxi", "--out", "out", "--no-report"],
    )
    killer = "import os, ohrl.cli; os.fsync = lambda _: os.kill(os.getpid(), 9); ohrl.cli.main()"
    killed = subprocess.run([sys.executable, "-c", killer, *fit, "--untried", "zero"])
    assert killed.returncode == -9
    assert {name: contents()[name] for name in before} == before
    assert main(fit) == 0
    assert set(contents()) == set(before)


BASE_STOCK = "least(8, greatest(0, 9 - stock - pipe))"


def test_the_result_says_whether_the_policy_beats_the_baseline():
    problem = ohrl.load_problem("inventory").replace(baseline=BASE_STOCK)
    exact = ohrl.run(problem, 600, sampler="polled", episodes=0)
    assert exact.trial.baseline.value == exact.trial.exact.value
    assert "Better: the policy beats the baseline." in str(exact)
    hidden = gym.wrappers.TransformReward(gym.make(problem.env.id), float)
    simulated = ohrl.run(problem.replace(env=hidden), 600, sampler="polled").trial
    assert simulated.exact is None
    assert simulated.baseline.low < exact.trial.baseline.gain < simulated.baseline.high
    assert simulated.steps <= 1200


def test_the_policy_falls_back_on_the_baseline():
    problem = ohrl.load_problem("inventory").replace(baseline=BASE_STOCK)
    policy = ohrl.run(problem, 3, episodes=0, learner="lspi").policy
    assert policy.act({"stock": 4, "pipe": 2}) == 3


def test_a_run_without_any_reward_says_so_first():
    lake = ohrl.Problem(gamma=0.9, state={"cell": range(64)}, env="FrozenLake8x8-v1")
    assert str(ohrl.run(lake, 30, episodes=0)).startswith("No reward signal was seen")

import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import ohrl
from ohrl.cli import main
from ohrl.domains.resources import resources_problem
from ohrl.research.learning_curves import Curves, difference, interval
from ohrl.research.methods import default_methods

SMALL = resources_problem(size=3, sources=1)

COIN = """
import gymnasium as gym

class Coin(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        return 0, {{}}
    def step(self, action):
        return 0, {prize} * action, True, False, {{}}

gym.register("Coin{prize}-v0", Coin)
gym.registry["Coin-v0"] = gym.registry["Coin{prize}-v0"]
"""


def north(problem, samples, seed):
    return lambda state: "north"


def test_a_point_is_what_collecting_and_fitting_give():
    result = ohrl.compare(SMALL, "polled", [40, 150], seeds=2, seed=3, untried="zero")
    for _, seed, samples, value, _ in result.runs().iter_rows():
        run = ohrl.run(SMALL, samples, sampler="polled", seed=seed, untried="zero", episodes=0)
        assert value == pytest.approx(run.trial.exact.value)
    assert result.runs()["value"].n_unique() > 1


def test_a_function_is_scored_as_it_acts_even_against_the_rules():
    methods = {"north": north, "mine": lambda *_: lambda state: "deposit"}
    runs = ohrl.compare(SMALL, methods, [5], seeds=1).runs()
    assert runs["value"].to_list() == pytest.approx([-10, -100])
    assert runs["score"][0] == pytest.approx(0)


def test_a_flat_policy_pays_for_its_illegal_actions():
    ruled, flat = (ohrl.compare(p, "q-learning", [20, 60], seeds=2) for p in (SMALL, SMALL.flat()))
    assert ruled.runs()["value"].to_list() == pytest.approx(flat.runs()["value"].to_list())
    assert ruled.runs()["value"].min() < -15


def test_without_a_model_values_are_simulated_and_their_cost_is_told():
    result = ohrl.compare(SMALL, north, [5], seeds=2, exact=False, episodes=3)
    limit = SMALL.env.kwargs["max_episode_steps"]
    assert (result.measure, result.steps) == ("value", 2 * 3 * limit)
    assert result.table()["value"].item() == pytest.approx(-10 * (1 - 0.9**limit))


def test_an_interrupted_comparison_carries_on_and_gives_the_same_result(tmp_path, monkeypatch):
    learn, seeds = ohrl.QLearning.curve, []

    def failing(self, problem, budgets, seed):
        seeds.append(seed)
        if len(seeds) == 3:
            raise KeyboardInterrupt
        return learn(self, problem, budgets, seed)

    whole = ohrl.compare(SMALL, "q-learning", 300, seeds=4)
    monkeypatch.setattr(ohrl.QLearning, "curve", failing)
    with pytest.raises(KeyboardInterrupt):
        ohrl.compare(SMALL, "q-learning", 300, seeds=4, keep=tmp_path)
    next(tmp_path.glob("*.json")).with_name("notes.json").write_text("mine")
    assert (
        ohrl.compare(SMALL, "q-learning", 300, seeds=4, keep=tmp_path).runs().equals(whole.runs())
    )
    assert seeds == [0, 1, 2, 2, 3]
    ohrl.compare(SMALL, "q-learning", 300, seeds=1, keep=tmp_path, overwrite=True)
    assert seeds[5:] == [0]
    assert (tmp_path / "notes.json").read_text() == "mine"


def test_runs_of_other_settings_are_never_reused(tmp_path):
    usual_run = {"problem": SMALL, "methods": {"m": "polled"}, "budgets": [30], "seeds": 1}
    changes = [
        {},
        {"problem": SMALL.replace(gamma=0.8)},
        {"problem": resources_problem("two-halls", size=3, sources=1).replace(name=SMALL.name)},
        {"methods": {"m": "rhp"}},
        {"budgets": [31]},
        {"seed": 1},
        {"untried": "zero"},
        {"exact": False, "episodes": 1},
        {"exact": False, "episodes": 2},
    ]
    for change in [*changes, {}]:
        ohrl.compare(**usual_run | change, keep=tmp_path)
    assert len(list(tmp_path.iterdir())) == len(changes)


def test_code_without_a_source_file_is_never_reused(tmp_path):
    values = []
    for action in "north", "deposit":
        exec(f"def method(*_): return lambda state: {action!r}", space := {"__name__": "__main__"})
        result = ohrl.compare(SMALL, space["method"], [5], seeds=1, keep=tmp_path)
        values.append(result.runs()["value"].item())
    assert values == pytest.approx([-10, -100])


@pytest.mark.usefixtures("in_empty_folder")
@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_an_edited_simulator_is_run_again(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "coin.toml").write_text(
        'gamma = 0.5\n[state]\ns = [0]\n[env]\nid = "tossed:Coin-v0"'
    )
    for prize in 1, 20:
        (tmp_path / "tossed.py").write_text(COIN.format(prize=prize))
        monkeypatch.delitem(sys.modules, "tossed", raising=False)
        result = ohrl.compare("coin.toml", "q-learning", [50], seeds=1, episodes=1, keep="kept")
        assert result.runs()["value"].item() == prize


@pytest.mark.usefixtures("in_empty_folder")
def test_the_command_gives_one_result_whatever_the_jobs(tmp_path, capsys):
    (tmp_path / "own_rule.py").write_text("def west(*_):\n    return lambda state: 'west'\n")
    command = "compare taxi --methods own_rule:west hs-lspi --budgets 900 --seeds 2 --out".split()  # noqa: SIM905
    assert main([*command, "one"]) == 0
    assert "own_rule:west" in capsys.readouterr().out
    apart = [sys.executable, "-m", "ohrl", *command, "two", "--jobs", "2"]
    subprocess.run(apart, check=True, capture_output=True)
    for name in "runs.csv", "curves.csv", "report.html":
        assert (tmp_path / "one" / name).read_bytes() == (tmp_path / "two" / name).read_bytes()
    kept = [{path.name for path in (tmp_path / out / "runs").iterdir()} for out in ("one", "two")]
    assert kept[0] == kept[1]


def test_labels_stay_text(tmp_path):
    ohrl.compare(SMALL, {"=<script>$x$": north}, [5], seeds=1, out=tmp_path)
    assert "<script>" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert pl.read_csv(tmp_path / "runs.csv")["method"].item() == "'=<script>$x$"


def test_the_default_methods_suit_the_problem():
    assert {"hs-lspi", "maxq-tuned", "lspi"} <= set(default_methods(SMALL))
    assert not {"hs-lspi", "maxq-tuned"} & set(default_methods(SMALL.flat()))
    assert "q-learning-tuned" not in default_methods(ohrl.load_problem("cartpole"))


def test_statistics_agree_with_scipy():
    from scipy import stats

    a, b = np.array([1.0, 4, 2, 8]), np.array([0.5, 0.7, 0.1])
    assert interval(a)[1:] == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval())
    welch = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert difference(a, b)[1:] == pytest.approx(welch)


def test_the_best_so_far_never_falls():
    scores = np.array([[np.nan, 0.96, 0.2], [0.5, 0.4, 0.9]])
    curves = Curves([1, 2, 3], scores, scores, scores)
    assert curves.best[:, 1:].tolist() == [[0.96, 0.96], [0.5, 0.9]]
    assert curves.reached().tolist() == [2, np.inf]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"methods": "maxqq"}, "did you mean 'maxq'"),
        ({"methods": ["lspi", "lspi"]}, "two methods"),
        ({"methods": []}, "at least one method"),
        ({"methods": lambda *_: 3}, "seed 0: a method returns a policy"),
        ({"methods": lambda *_: lambda state: "fly"}, "unknown action 'fly'"),
        ({"budgets": [0]}, "from 1 up"),
        ({"budgets": []}, "at least one budget"),
        ({"seeds": 0}, "from 1 up"),
        ({"shrinkk": 0}, "did you mean 'shrink'"),
        ({"problem": SMALL.replace(env=None)}, "no simulator"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ohrl.InputError, match=message):
        ohrl.compare(**{"problem": SMALL, "methods": north, "budgets": 5, "seeds": 1} | change)


def test_a_function_that_draws_its_action_is_not_valued_as_if_it_did_not():
    def dithering(problem, samples, seed):
        rng = np.random.default_rng(seed)
        return lambda state: "north" if rng.random() < 0.9 else "south"

    with pytest.raises(ohrl.InputError, match="only a policy without chance"):
        ohrl.compare("taxi", dithering, [10], seeds=1)


def test_an_edited_table_is_not_replaced(tmp_path):
    for budget in (5, 6):
        ohrl.compare(SMALL, north, [budget], seeds=1, out=tmp_path)
    (table := tmp_path / "runs.csv").write_text(edited := table.read_text() + "my remark\n")
    with pytest.raises(ohrl.InputError, match=r"runs\.csv was edited"):
        ohrl.compare(SMALL, north, [5], seeds=1, out=tmp_path)
    assert table.read_text() == edited
    ohrl.compare(SMALL, north, [5], seeds=1, out=tmp_path, overwrite=True)
    assert "remark" not in table.read_text()

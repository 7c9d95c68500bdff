import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import norm

import ohrl
from ohrl.dynamics.factored.fitting import Steps
from ohrl.evaluation.exact import Yardstick
from ohrl.options import SAMPLES
from ohrl.samplers.curious import curious
from ohrl.samplers.directed import solved, stopping
from ohrl.samplers.directed.plan import OptimisticPlan
from ohrl.samplers.directed.sampler import directed
from ohrl.simulate.buffer import TransitionBuffer
from ohrl.simulate.simulator import Simulator
from ohrl.simulate.walk import Walk
from tests.toys import log_of


class Table(gym.Env):
    """`rule(state, action)` lists (chance, next state, reward); state 0 starts and −1 ends."""

    def __init__(self, states, actions, rule):
        self.observation_space = gym.spaces.Discrete(states)
        self.action_space, self.rule = gym.spaces.Discrete(actions), rule

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        outcomes = self.rule(self.state, action)
        drawn = np.searchsorted(np.cumsum([o[0] for o in outcomes]), self.np_random.random())
        _, self.state, reward = outcomes[drawn]
        return max(self.state, 0), reward, self.state < 0, False, {}

    def problem(self, gamma, values=None):
        state = {"s": values or range(self.observation_space.n)}
        return ohrl.Problem(gamma=gamma, state=state, env=self)


def scores(problem, samples, seeds=3):
    yardstick = Yardstick(problem)
    logs = (ohrl.collect(problem, samples, seed=seed) for seed in range(seeds))
    return [yardstick(ohrl.fit(log)).score for log in logs]


@pytest.mark.parametrize(("name", "samples"), [("taxi", 235), ("resources", 300)])
def test_it_is_near_the_optimum_long_before_polled_sampling_usually_is(name, samples):
    assert np.median(scores(ohrl.load_problem(name), samples)) >= 0.95


def test_its_log_gives_the_same_policy_when_read_from_a_file(tmp_path):
    done = ohrl.run("taxi", 400, out=tmp_path, episodes=0, report=False)
    assert ohrl.fit(tmp_path / "log.parquet", "taxi").table().equals(done.policy.table())


def test_it_never_looks_at_the_simulators_model():
    class Blind(gym.Env):
        def __init__(self, env):
            self.observation_space, self.action_space = env.observation_space, env.action_space
            self.reset, self.step = env.reset, env.step

    problem = ohrl.load_problem("taxi")
    blind = problem.replace(env=Blind(gym.make("Taxi-v4", is_rainy=True)))
    assert ohrl.collect(blind, 200).frame().equals(ohrl.collect(problem, 200).frame())


def test_the_recorded_probability_is_the_chance_given_the_past():
    problem = Table(1, 3, lambda s, a: [(1, -1, a)]).problem(0.9)
    logs = [ohrl.collect(problem, 3, seed=seed) for seed in range(30)]
    for log in logs:
        assert sorted(log.action) == [0, 1, 2]
        np.testing.assert_allclose(log.probability, [1 / 3, 1 / 2, 1])
    assert len({tuple(log.action) for log in logs}) == 6


@pytest.mark.parametrize("values", [None, "category"])
def test_it_opens_a_lock_that_random_steps_never_would(values):
    code = np.random.default_rng(0).integers(3, size=15)

    def rule(s, a):
        return [(1, 0, 0) if a != code[s] else (1, s + 1, 0) if s < 14 else (1, -1, 1)]

    policy = ohrl.fit(ohrl.collect(Table(15, 3, rule).problem(1, values), 500))
    assert [policy.act({"s": s}) for s in range(15)] == code.tolist()


@pytest.mark.parametrize("seed", range(4))
def test_it_does_not_stop_at_the_small_reward_downstream(seed):
    def rule(s, a):
        if a == 0:
            return [(1, max(s - 1, 0), 0.005 * (s == 0))]
        return [(0.3, min(s + 1, 19), 1.0 * (s == 19)), (0.6, s, 0), (0.1, max(s - 1, 0), 0)]

    policy = ohrl.fit(ohrl.collect(Table(20, 2, rule).problem(0.99), seed=seed))
    assert [policy.act({"s": s}) for s in range(20)] == [1] * 20


@pytest.mark.parametrize("seed", range(4))
def test_it_does_not_stop_before_it_has_dug_everywhere(seed):
    """Digging does nothing, except that in one place it pays 3 times in 10."""

    def rule(s, a):
        if a < 2:
            return [(1, (s + 1 - 2 * a) % 12, 0.1 * (a == 0))]
        return [(0.3, s, 50 * (s == 7)), (0.7, s, 0)]

    assert ohrl.fit(ohrl.collect(Table(12, 3, rule).problem(0.95), seed=seed)).act({"s": 7}) == 2


def test_the_chance_of_a_hidden_prize_falls_with_its_distance_and_its_tries():
    rows = ["A,x,0,B", "A,x,1,B", "B,x,0,C", "B,x,1,C"] * 20 + ["C,x,0,END", "C,x,1,END"]
    steps = Steps(log := log_of(rows))
    plan = OptimisticPlan(solved.SolvedModel.of(steps.model(), log, log.states[log.source]), steps)
    start = np.eye(len(plan.solved.starts))[plan.solved.reach.rows(log.states[log.source[:1]])[0]]
    vars(plan.solved)["starts"] = start
    assert plan.hidden_prize(1) == pytest.approx(0.9**2 * 0.7**2, rel=0.05)


def test_a_plan_that_leaves_out_the_start_rules_out_no_prize():
    steps = Steps(log := log_of(["A,x,0,B", "B,x,0,B", "B,x,1,END"] * 30))
    found = [
        OptimisticPlan(solved.SolvedModel.of(steps.model(), log, log.states[seeds]), steps)
        for seeds in (log.source, log.source[1:2])
    ]
    assert [round(plan.hidden_prize(1), 3) for plan in found] == [0, 1]


def test_it_keeps_trying_the_loser_of_a_close_race():
    arms = Table(1, 2, lambda s, a: [(0.5, -1, a + 30), (0.5, -1, a - 30)])
    for seed in range(3):
        assert np.bincount(ohrl.collect(arms.problem(0.9), 1000, seed=seed).action).min() > 60


def test_it_finds_the_one_cell_that_is_unlike_the_rest():
    """Stepping back is as bad as it looks, except in cell 10, where it mostly ends the episode."""

    def rule(s, a):
        if (s, a) == (10, 1):
            return [(0.4, 9, -1), (0.6, -1, -1)]
        return [(0.8, max(s - 1, 0) if a else s + 1 if s < 39 else -1, -1), (0.2, s, -1)]

    problem = Table(40, 2, rule).problem(1)
    assert all(ohrl.fit(ohrl.collect(problem, seed=k)).act({"s": 10}) == 1 for k in range(3))


def test_it_stops_by_itself_only_if_it_may():
    problem = ohrl.Problem(gamma=1, state={"cell": range(48)}, env="CliffWalking-v1")
    log = ohrl.collect(problem)
    assert len(log) < SAMPLES / 5
    assert Yardstick(problem)(ohrl.fit(log)).value == -13
    assert len(ohrl.collect(problem, 2 * len(log))) == 2 * len(log)


def test_it_does_not_stop_in_a_trap_with_an_action_untried():
    trap = Table(2, 2, lambda s, a: [(1, 1 if s or a else -1, -1)]).problem(0.9)
    log = ohrl.collect(trap, seed=next(k for k in range(9) if ohrl.collect(trap, 1, seed=k).action))
    assert ohrl.fit(log).act({"s": 0}) == 0


@pytest.mark.parametrize("name", ["taxi", "resources"])
def test_without_a_budget_a_thousand_steps_or_two_solve_it(name):
    log = ohrl.collect(name)
    assert len(log) <= 2000
    assert Yardstick(log.problem)(ohrl.fit(log)).score >= 0.99


def test_it_stops_on_a_slippery_lake_well_before_the_limit():
    problem = ohrl.Problem(gamma=0.99, state={"cell": range(64)}, env="FrozenLake8x8-v1")
    log = ohrl.collect(problem)
    assert len(log) < 0.7 * SAMPLES
    assert Yardstick(problem)(ohrl.fit(log)).score > 0.95


def test_it_stops_sooner_where_nothing_is_random():
    problem = ohrl.load_problem("taxi").replace(env="Taxi-v4")
    log = ohrl.collect(problem)
    assert len(log) <= 1000
    assert Yardstick(problem)(ohrl.fit(log)).score == pytest.approx(1)


def test_it_goes_on_while_noise_hides_the_better_action(monkeypatch):
    monkeypatch.setattr("ohrl.workflows.collect.SAMPLES", 2000)

    def steps(noise):
        arms = Table(1, 2, lambda s, a: [(0.5, -1, a + noise), (0.5, -1, a - noise)])
        return np.median([len(ohrl.collect(arms.problem(0.9), seed=k)) for k in range(3)])

    assert steps(1) < 500 < steps(100) == 2000


def test_the_expected_loss_is_that_of_two_normal_arms(monkeypatch):
    rows = [
        f"A,{arm},{mean + noise},END"
        for arm, mean in (("x", 1), ("y", 0.8))
        for noise in [-1, 1] * 50
    ]
    monkeypatch.setattr(stopping, "_REPLICATES", 200)
    steps = Steps(log := log_of(rows))
    plan = OptimisticPlan(solved.SolvedModel.of(steps.model(), log, log.states[log.source]), steps)
    swapped = norm.cdf(-0.2 / np.sqrt(2 / 100))
    assert stopping.expected_loss(plan, steps) == pytest.approx(swapped, abs=0.03)


def test_at_the_limit_it_says_what_may_still_be_lost(monkeypatch, caplog):
    monkeypatch.setattr("ohrl.workflows.collect.SAMPLES", 150)
    ohrl.collect("inventory")
    assert "% of the gain over random actions, and some actions are too little tried" in caplog.text


def test_it_starts_from_the_baseline_and_so_finds_what_that_finds():
    lock = Table(
        60, 5, lambda s, a: [(1, 0, 0) if a != s % 5 else (1, s + 1 if s < 59 else -1, s == 59)]
    )
    log = ohrl.collect(lock.problem(0.99).replace(actions="0..4", baseline="s % 5"), 70)
    assert log.reward[59] == 1
    assert (log.action[60:] != log.states[log.source[60:], 0] % 5).any()


def test_where_outcomes_are_too_many_it_mixes_the_best_action_with_random_ones(monkeypatch):
    monkeypatch.setattr(solved, "MOST_OUTCOMES", 500)
    log = ohrl.collect("fleet", 300)
    assert 0.5 < np.median(log.probability[100:]) < 0.8
    assert Yardstick(log.problem)(ohrl.fit(log)).score > 0.95


def test_it_carries_on_from_the_samples_that_it_has():
    problem, tape = Table(1, 6, lambda s, a: [(1, -1, a)]).problem(0.9), TransitionBuffer()
    for samples in range(1, 7):
        with Simulator(problem) as simulator:
            directed(walk := Walk(simulator, tape, samples, 0), np.random.default_rng(samples))
    assert sorted(walk.log().action) == list(range(6))


def test_it_keeps_to_a_simulators_mask_without_any_hierarchy():
    sizes = {"row": range(5), "col": range(5), "passenger": range(5), "destination": range(4)}
    problem = ohrl.Problem(gamma=0.9, state=sizes, env={"id": "Taxi-v4", "action_mask": True})
    log = ohrl.collect(problem, 2500)
    assert log.mask[np.arange(len(log)), log.action].all()
    assert Yardstick(problem)(ohrl.fit(log)).score > 0.95


def test_a_wrong_abstraction_costs_samples_and_not_the_policy():
    moves = dict.fromkeys(["south", "north", "east", "west"], ("row",))
    assert min(scores(ohrl.load_problem("taxi").replace(relevant=moves), 1000, seeds=2)) > 0.95


def test_it_plans_near_at_hand_when_the_whole_is_too_large(monkeypatch):
    monkeypatch.setattr(solved, "MOST_STATES", 300)
    assert min(scores(ohrl.load_problem("resources"), 1500, seeds=1)) > 0.95


def test_with_numbers_in_the_state_it_follows_a_learned_policy_instead():
    logs = [ohrl.collect("cartpole", 60, sampler=sampler) for sampler in ("directed", curious)]
    assert logs[0].frame().equals(logs[1].frame())

from itertools import product

import numpy as np
import polars as pl
import pytest

import ohrl
from ohrl.dynamics.factored.fitting import Steps
from ohrl.dynamics.factored.held_out import beats_counts
from ohrl.dynamics.factored.listing import Listing
from ohrl.dynamics.factored.summary import dependences, dynamics_lines


def steps_of(rule, samples, state, actions=2, seed=0, **stated):
    """A log from uniform states and actions. `rule(rng, action, *state)` gives s′ and r."""
    rng, names = np.random.default_rng(seed), list(state)
    before, action = (
        [rng.integers(n, size=samples) for n in state.values()],
        rng.integers(actions, size=samples),
    )
    *after, reward = rule(rng, action, *before)
    columns = dict(zip(names + [f"next_{n}" for n in names], before + after, strict=True))
    table = pl.DataFrame(
        columns | {"action": action, "reward": reward + 0.0 * action, "terminated": False}
    )
    spaces = {name: range(size) for name, size in state.items()}
    problem = ohrl.Problem(gamma=0.9, **{"state": spaces, "actions": range(actions)} | stated)
    return Steps(ohrl.read_log(table, problem))


def predicted(steps, state, action):
    """The chance of each next state, and the mean reward."""
    problem, states = steps.log.problem.encode([state])
    asked = np.arange(len(problem.actions))[None] == action
    listing = Listing(steps.model(), problem, np.inf)
    found, chances = listing.successors(problem, states, problem.availability(states), asked), {}
    for after, chance in zip(
        problem.space.frame(found.after).rows(), found.probability, strict=True
    ):
        chances[after] = chances.get(after, 0) + chance
    return chances, found.probability @ found.reward


def wear(rng, action, a, b):
    """Each of two parts wears by 1 with chance 0.3; action 1 renews the first."""
    worn = [np.minimum(x + (rng.random(len(x)) < 0.3), 9) for x in (a, b)]
    return worn[0] * (action == 0), worn[1], 5 * action - a - 2 * b


def test_it_predicts_a_state_that_it_never_saw():
    steps = steps_of(wear, 1500, {"a": 10, "b": 10})
    unseen = Steps(steps.log[(steps.log.states[steps.log.source] != (4, 6)).any(axis=1)])
    chances, reward = predicted(unseen, (4, 6), 0)
    truth = {(4, 6): 0.49, (5, 6): 0.21, (4, 7): 0.21, (5, 7): 0.09}
    assert chances == pytest.approx(truth, abs=0.04)
    assert reward == pytest.approx(-16)
    assert predicted(unseen, (4, 6), 1)[0] == pytest.approx({(0, 6): 0.7, (0, 7): 0.3}, abs=0.04)


def test_it_says_what_depends_on_what():
    found = dependences(steps_of(wear, 1500, {"a": 10, "b": 10}).model())
    parents = {each.variable: each.parents for each in found}
    assert parents == {"a": ["action", "a"], "b": ["b"], "reward": ["action", "a", "b"]}


def test_variables_that_move_together_do_so_in_the_model():
    def either(rng, action, x, y):
        sideways = rng.random(len(x)) < 0.5
        return np.minimum(x + sideways, 7), np.minimum(y + ~sideways, 7), 0

    chances = predicted(steps_of(either, 1000, {"x": 8, "y": 8}), (2, 3), 0)[0]
    assert chances == pytest.approx({(3, 3): 0.5, (2, 4): 0.5}, abs=0.05)


def test_one_exception_overrides_what_all_else_does():
    def walled(rng, action, x, y):
        blocked = (x == 3) & (y == 5)
        moves = rng.random(len(x)) < np.where(blocked, 0.2, 0.9)
        return np.minimum(x + moves, 7), y, 3.0 * blocked + rng.normal(size=len(x))

    chances, reward = predicted(steps_of(walled, 20_000, {"x": 8, "y": 8}, actions=1), (3, 5), 0)
    assert chances[4, 5] == pytest.approx(0.2, abs=0.06)
    assert reward == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize("values", [range(5), "category"])
def test_without_any_structure_it_tends_to_the_counts(values):
    rng = np.random.default_rng(1)
    table, pays = rng.dirichlet([0.5] * 25, size=(5, 5, 2)), rng.normal(size=(5, 5, 2))

    def scattered(rng, action, x, y):
        to = (table[x, y, action].cumsum(axis=1) < rng.random((len(x), 1))).sum(axis=1)
        return *np.divmod(to, 5), pays[x, y, action] + rng.normal(size=len(x))

    steps = steps_of(scattered, 50_000, {"x": 5, "y": 5})
    steps = Steps(steps.log.under(steps.log.problem.replace(state=dict.fromkeys("xy", values))))
    own = steps.log.frame().filter(x=1, y=2, action=1)
    counted = own.group_by("next_x", "next_y").agg(pl.len() / len(own)).rows()
    chances, reward = predicted(steps, (1, 2), 1)
    assert chances == pytest.approx({(x, y): share for x, y, share in counted}, abs=0.005)
    assert reward == pytest.approx(pays[1, 2, 1], abs=3 / np.sqrt(len(own)))


def test_a_slight_effect_of_the_action_is_kept():
    rng = np.random.default_rng(2)
    level, edge = 3 * rng.normal(size=40), rng.choice([-0.2, 0.2], size=40)

    def slight(rng, action, s):
        return s, level[s] + edge[s] * action + rng.normal(size=len(s))

    steps = steps_of(slight, 8000, {"s": 40})
    table = ohrl.fit(steps.log, learner="model").table()
    assert np.mean(table["action"].to_numpy() == (edge > 0)) > 0.8


def test_a_rare_reward_that_no_sum_explains_is_not_taken_for_noise():
    def crossed(rng, action, x, y):
        return x, y, np.where(action == 9, 45.0 * (x != y), -1)

    steps = steps_of(crossed, 600, {"x": 2, "y": 2}, actions=10)
    paid = [predicted(steps, state, 9)[1] for state in [(0, 0), (0, 1), (1, 0), (1, 1)]]
    assert paid == pytest.approx([0, 45, 45, 0], abs=0.5)


def stock(rng, order, level, pipe):
    return np.clip(level + pipe - rng.integers(3, size=len(order)), 0, 19), order, -level


def test_ordered_values_and_actions_share_their_samples():
    steps = steps_of(stock, 400, {"level": 20, "pipe": 6}, actions=6)
    expected = {(10, 5): 1 / 3, (9, 5): 1 / 3, (8, 5): 1 / 3}
    assert predicted(steps, (7, 3), 5)[0] == pytest.approx(expected, abs=0.08)


def test_the_lines_to_paste_are_accepted_and_hold():
    steps = steps_of(stock, 400, {"level": 20, "pipe": 6}, actions=6)
    lines = dynamics_lines(steps.model())
    assert lines.splitlines()[-2:] == ['level = ["level", "pipe"]', 'pipe = "action"']
    assert lines in str(ohrl.check(steps.log))
    stated = steps.log.problem.replace(dynamics={"level": ["level", "pipe"], "pipe": "action"})
    assert Steps(steps.log.under(stated)).notes == []


def test_a_wrong_equation_is_set_aside_with_the_row_that_shows_it():
    stated = {"dynamics": {"pipe": "least(action, 4)"}, "reward": "-level - (pipe = 5)::int"}
    steps = steps_of(stock, 400, {"level": 20, "pipe": 6}, actions=6, **stated)
    table = steps.log.frame()
    for note, column in zip(steps.notes, ("action", "pipe"), strict=True):
        assert steps.log.where(table[column].index_of(5)) in note
    chances, reward = predicted(steps, (7, 5), 5)
    assert ({pipe for _, pipe in chances}, reward) == ({5}, pytest.approx(-7))


def test_a_wrong_list_of_parents_is_set_aside():
    steps = steps_of(wear, 600, {"a": 10, "b": 10}, dynamics={"a": ["a"], "b": ["b"]})
    [note] = steps.notes
    assert note.startswith("[dynamics] a is set aside")
    assert note.endswith("it also depends on 'action'")
    assert {a for a, _ in predicted(steps, (4, 6), 1)[0]} == {0}


def test_an_equation_whose_noise_the_log_lacks_is_set_aside():
    log = steps_of(stock, 100, {"level": 20, "pipe": 6}, actions=6).log
    stated = log.problem.replace(noise={"d": []}, dynamics={"level": "level + pipe - d"})
    assert Steps(log.under(stated)).notes == [
        "[dynamics] level is set aside and learned: the log lacks 'd'"
    ]


def test_blank_noise_refutes_nothing_and_is_not_a_value():
    stated = {"noise": {"d": []}, "dynamics": {"s": "d"}, "reward": "10 * d"}
    problem = ohrl.Problem(gamma=0.9, state={"s": "0..1"}, actions=["a"], **stated)
    drawn = pl.Series([0, 1, 1, 1] * 25)
    columns = {"s": 0, "action": "a", "next_s": drawn, "reward": 10 * drawn, "terminated": False}
    table = pl.DataFrame(columns | {"d": drawn.clone().scatter(range(20), None)})
    steps = Steps(ohrl.read_log(table, problem))
    assert steps.notes == []
    chances, reward = predicted(steps, (0,), 0)
    assert (chances, reward) == (pytest.approx({(0,): 0.25, (1,): 0.75}), pytest.approx(7.5))


def test_it_beats_the_counts_only_where_there_is_something_to_share():
    assert beats_counts(steps_of(wear, 300, {"a": 10, "b": 10}), seed=0)
    assert not beats_counts(steps_of(lambda rng, a, s: ((s + a) % 3, s), 300, {"s": 3}), seed=0)


def test_a_wall_that_one_action_meets_stops_the_slips_of_another():
    """Action 0 mostly moves right, and action 1 now and then. Walls stand after some places."""
    walls = np.random.default_rng(3).random(60) < 0.3

    def corridor(rng, action, x):
        moves = rng.random(len(x)) < np.where(action == 0, 0.9, 0.3)
        return np.minimum(x + (moves & ~walls[x]), 59), 0

    steps, wall = steps_of(corridor, 900, {"x": 60}), int(walls.argmax())
    steps = Steps(steps.log[(steps.log.action == 0) | (steps.log.states[steps.log.source, 0] > 30)])
    assert predicted(steps, (wall,), 1)[0] == {(wall,): pytest.approx(1)}
    free = int(walls.argmin())
    assert predicted(steps, (free,), 1)[0][free + 1,] == pytest.approx(0.3, abs=0.08)


def test_outcomes_that_merely_cluster_are_no_barriers():
    successors = np.random.default_rng(4).integers(6, size=(6, 6, 3, 2))

    def scattered(rng, action, x, y):
        return successors[x, y, action, rng.integers(2, size=len(x))], y, 0

    steps = steps_of(scattered, 400, {"x": 6, "y": 6}, actions=3)
    assert not any(part.barriers for part in steps.model().learned)


def test_a_variable_may_drift_back_to_its_mean():
    def price(rng, action, p):
        return np.clip(np.rint(5 + p / 2 + rng.normal(size=len(p))), 0, 20).astype(int), 0

    chances = predicted(steps_of(price, 150, {"p": 21}, actions=1), (20,), 0)[0]
    assert sum(p * chance for (p,), chance in chances.items()) == pytest.approx(15, abs=0.4)


def test_a_prize_at_one_rare_value_of_many_is_found_exactly():
    def walk(rng, action, x):
        after = np.where(np.arange(len(x)) < 2, 71, x + (x == 71))
        return after, 1.0 * (after == 71)

    steps = steps_of(walk, 600, {"x": 100})
    assert len(steps.model().reward.weights) == 2
    assert dependences(steps.model())[-1].parents == ["next_x"]


def harvest(rng, action, s):
    """A stock grows by a tenth and some noise, less a catch of 0, 1, 2 or 5."""
    grown = s + rng.binomial(s, 0.1) + rng.integers(-1, 3, size=len(s))
    return np.clip(grown - np.array([0, 1, 2, 5])[action], 0, 39), 0


def harvest_error():
    """The root mean squared error of the predicted mean, over four logs."""
    errors = []
    for seed in range(4):
        steps = steps_of(harvest, 400, {"s": 40}, actions=4, seed=seed)
        for s, (action, catch) in product(range(8, 30, 7), enumerate([0, 1, 2, 5])):
            mean = sum(to * p for (to,), p in predicted(steps, (s,), action)[0].items())
            errors.append(mean - (1.1 * s + 0.5 - catch))
    return np.sqrt(np.mean(np.square(errors)))


def test_a_trend_predicts_a_smooth_dependence_better_than_the_tree_alone(monkeypatch):
    with_trend = harvest_error()
    monkeypatch.setattr("ohrl.dynamics.factored.estimation.find_trend", lambda *_: None)
    assert with_trend < 0.75 * harvest_error()


def test_a_policy_file_keeps_the_trend(tmp_path):
    steps = steps_of(harvest, 400, {"s": 40}, actions=4)
    policy = ohrl.fit(steps.log, learner="model")
    policy.save(tmp_path / "policy.npz")
    [fitted], [loaded] = (
        p.values.model.learned for p in (policy, ohrl.load_policy(tmp_path / "policy.npz"))
    )
    np.testing.assert_allclose(loaded.trend(steps.inputs), fitted.trend(steps.inputs), rtol=1e-6)


def test_a_trend_takes_an_unseen_label_to_lie_between_the_seen_ones():
    def stocked(rng, action, s, kind):
        return np.round(s / 2 + action + 4 * kind + rng.uniform(0, 6, len(s))).astype(int), kind, 0

    log = steps_of(stocked, 600, {"s": 40, "kind": 2}, actions=4).log
    steps = Steps(log.under(log.problem.replace(state={"s": range(40), "kind": "category"})))
    rows = np.array([[0, 20, kind] for kind in range(3)], dtype=np.int32)
    whole, more, _ = steps.model().learned[0].trend(rows)
    *seen, unseen = whole + more
    assert min(seen) + 1 < unseen < max(seen) - 1


def queue(rng, action, s):
    """Arrivals, less a service that each action speeds a little. It is often empty or full."""
    served = rng.binomial(4, np.array([0.3, 0.45, 0.6])[action])
    return np.clip(s + rng.poisson(1.6, len(s)) - served, 0, 7), 0


def test_a_trend_sees_the_actions_effects_through_the_ends_of_the_range():
    steps = steps_of(queue, 1500, {"s": 8}, actions=3)
    for s, action in product((0, 4, 7), range(3)):
        truth = queue(np.random.default_rng(0), np.full(50_000, action), np.full(50_000, s))[0]
        mean = sum(to * p for (to,), p in predicted(steps, (s,), action)[0].items())
        assert mean == pytest.approx(truth.mean(), abs=0.15)


def test_a_bootstrap_varies_the_trend_as_fresh_samples_would():
    def effect(model):
        found = model.outcomes(np.full((2, 1), 4.0), np.array([0, 2]), np.ones((2, 1), dtype=bool))
        return np.diff(np.bincount(found.pair, found.probability * found.after[:, 0]))[0]

    logs = [steps_of(queue, 1500, {"s": 8}, actions=3, seed=seed) for seed in range(16)]
    weights = np.random.default_rng(0).exponential(size=(30, 1500))
    fresh = np.std([effect(steps.model()) for steps in logs])
    assert 0.6 < np.std([effect(logs[0].model(emphasis=w)) for w in weights]) / fresh < 1.6


def test_drawn_values_have_the_listed_chances():
    [part] = (steps := steps_of(harvest, 400, {"s": 40}, actions=4)).model().learned
    inputs = np.repeat(steps.inputs[:1], 20_000, axis=0)
    drawn = part.quantiles(inputs, (np.arange(len(inputs)) + 0.5) / len(inputs))[0]
    _, values, chance, _ = part.outcomes(inputs[:1])
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=40)[values] / len(drawn), chance, atol=1e-3
    )

import numpy as np
import pytest
from scipy.sparse import coo_matrix, csr_array, csr_matrix

import ohrl
from ohrl.errors import InputError
from ohrl.model.table import COLUMNS, read_model


def model(*rows):
    return read_model(dict(zip(COLUMNS, map(list, zip(*rows, strict=True)), strict=True)))


def test_repeated_rows_add_and_a_state_without_rows_is_terminal():
    mdp, states, actions = model((10, 3, 2, 0.25, 4), (10, 3, 2, 0.5, 0), (10, 3, 10, 0.25, 8))
    assert (states.to_list(), actions.to_list()) == ([2, 10], [3])
    assert (mdp.state.tolist(), mdp.action.tolist(), mdp.reward.tolist()) == ([1], [0], [3])
    assert mdp.transition.toarray().tolist() == [[0.75, 0.25]]


WEATHER = [("dry", "a", "wet", 1, 0), ("wet", "a", "dry", 0.5, 1), ("wet", "a", "wet", 0.5, 1)]


@pytest.mark.parametrize("typo", ["wett", "wte", "wat", "we"])
def test_a_misspelt_state_is_named(typo):
    with pytest.raises(InputError, match=f"row 4: the state '{typo}' has no rows.*mean 'wet'"):
        model(*WEATHER, ("dry", "b", typo, 1, 0))
    with pytest.raises(InputError, match=f"row 4: the state '{typo}' is never entered"):
        model(*WEATHER, (typo, "b", "dry", 1, 0))
    assert typo in model(*WEATHER, ("dry", "b", typo, 1, 0), (typo, "a", typo, 1, 0))[1]


def test_a_misspelling_is_found_where_it_is_the_only_way_into_its_state():
    with pytest.raises(InputError, match="'wett' has no rows"):
        model(("dry", "a", "wett", 1, 0), ("wet", "a", "dry", 1, 1))


@pytest.mark.parametrize("names", ["s1 s2 s3", "bin_a bin_b bin_c", "ab bb cb", "dry wet flood"])
def test_a_terminal_state_may_be_named_like_the_others(names):
    a, b, end = names.split()
    assert end in model((a, "x", b, 1, 0), (b, "x", a, 1, 0), (b, "y", end, 1, 0))[1]


def test_text_labels_give_pairs_sorted_by_state_and_action():
    mdp, states, actions = model(
        ("b", "y", "a", 1, 1), ("a", "y", "b", 1, 2), ("a", "x", "a", 1, 3)
    )
    assert (states.to_list(), actions.to_list()) == (["a", "b"], ["x", "y"])
    assert mdp.reward.tolist() == [3, 2, 1]


@pytest.mark.parametrize("shares", [[0.33] * 3, [0.3333] * 3, [0.167] * 6, [0.1] * 10])
def test_rounded_decimals_are_scaled_to_one(shares):
    mdp, _, _ = model(*((0, 0, i, share, 1) for i, share in enumerate(shares)))
    np.testing.assert_allclose(mdp.transition.toarray(), 1 / len(shares))


@pytest.mark.parametrize(
    "shares", [[1.0, 1.0], [0.3] * 3, [0.99], [0.5, 0.495], [1.5, -0.5], [0.0]]
)
def test_probabilities_that_are_no_distribution_name_their_pair(shares):
    with pytest.raises(InputError, match=r"row \d.*state 4, action 'go'"):
        model((0, "go", 0, 1.0, 0), *((4, "go", i, share, 1) for i, share in enumerate(shares)))


def random_matrices(states, actions):
    """P[a, s, s'], R[s, a] with one infeasible pair, and the values by plain value iteration."""
    rng = np.random.default_rng(states)
    p, r = rng.dirichlet(np.ones(states), (actions, states)), rng.normal(size=(states, actions))
    p[0, 1], r[1, 0], values = 0, -np.inf, np.zeros(states)
    for _ in range(400):
        values = (r + 0.9 * (p @ values).T).max(axis=1)
    return p, r, values


@pytest.mark.parametrize(("states", "actions"), [(4, 2), (3, 3), (2, 5)])
def test_each_layout_of_a_model_gives_its_values(states, actions, tmp_path):
    p, r, values = random_matrices(states, actions)
    q, each = p.transpose(1, 0, 2), np.repeat(r.T[:, :, None], states, axis=2)
    s, a = np.nonzero(np.isfinite(r))
    np.savez(tmp_path / "m.npz", P=p, R=r)
    entries = np.indices(q.shape).reshape(3, -1)
    table = dict(zip(COLUMNS, [*entries, q.ravel(), r.repeat(states)], strict=True))
    layouts = [
        *[(p, r), (p.tolist(), r.tolist()), (p, each), {"P": p, "R": r}, tmp_path / "m.npz"],
        *[(list(map(csr_matrix, p)), r), (list(map(csr_array, p)), list(map(csr_array, each)))],
        *[(r, q), (r[s, a], csr_array(q[s, a]), s, a), table],
        *[
            (r[s, a], q[s, a], s.tolist(), a.tolist()),
            (r[s, a][::-1], q[s, a][::-1], s[::-1], a[::-1]),
        ],
        *[(np.array([*map(csr_matrix, p)], object), r), (r[s, a], coo_matrix(q[s, a]), 1.0 * s, a)],
        *[(q, r), (p, r.T)] * (states != actions),
    ]
    for layout in layouts:
        np.testing.assert_allclose(ohrl.solve(layout, 0.9)["value"], values, atol=1e-5)


def test_pairs_may_have_any_actions_and_leave_states_terminal():
    solved = ohrl.solve(([3, 2, 1], [[0, 1]] * 3, [0, 0, 0], [-1, 0, 1]), 0.9)
    assert solved.rows() == [(0, -1, 3), (1, None, 0)]


def test_an_infeasible_pair_may_have_no_probabilities():
    rows = [[(0.5, 0.5), (0, 1)], [(0, 1), (np.nan, np.nan)]]
    solved = ohrl.solve(([[5, 10], [-1, -np.inf]], rows), 0.95)
    assert solved["value"].to_list() == pytest.approx([-60 / 7, -20])


def test_the_users_matrix_is_left_as_it_was():
    rows = csr_array(([0.333, 0.333, 0.333, 0, 1], [1, 0, 1, 0, 1], [0, 3, 5]))
    values = ohrl.solve(([1, 0], rows, [0, 1], [0, 0]), 0.9)["value"]
    assert values.to_list() == pytest.approx([1 / 0.7, 0])
    assert (rows.data[:2].tolist(), rows.indices.tolist()) == ([0.333] * 2, [1, 0, 1, 0, 1])


def test_matrices_that_are_no_model_are_refused():
    p, r, _ = random_matrices(4, 2)
    faults = {
        r"shapes are \(2, 4, 4\) and \(3, 2\)": (p, r[:3]),
        "state 1, action 0 total 0": (p, np.ones((4, 2))),
        "every action of the state 1": (p[:1], r[:, :1]),
        "at state 0, action 0.*NaN": (p, r * np.nan),
        "state 0, action 0 is NaN": (p * np.nan, r),
        "listed twice": ([1, 1], [[1], [1]], [0, 0], [0, 0]),
        "not one of the columns": ([1], [[1]], [1], [0]),
    }
    for message, matrices in faults.items():
        with pytest.raises(InputError, match=message):
            read_model(matrices)


def test_a_table_without_probabilities_is_deterministic(tmp_path):
    (tmp_path / "m.csv").write_text("State,Action,Next state,Reward\na,x,b,-Inf\na,y,b,-2\n")
    assert ohrl.solve(tmp_path / "m.csv", 0.9).rows() == [("a", "y", -2), ("b", None, 0)]

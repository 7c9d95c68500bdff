import polars as pl
import pytest

import ohrl
from benchmarks import shapes
from ohrl.cli import main
from ohrl.model.solve import LARGE
from ohrl.simulate.known import known_model

HEADER = "idstatefrom,idaction,idstateto,probability,reward\n"


@pytest.fixture(params=["python", "command line"])
def solve(request, capsysbinary):
    """Solves a model either way. The command line's refusal is raised as the API's is."""

    def command(model, gamma=None):
        status = main(["solve", str(model), *([] if gamma is None else ["--gamma", str(gamma)])])
        printed = capsysbinary.readouterr()
        if status:
            assert (status, printed.out) == (2, b"")
            raise ohrl.InputError(printed.err.decode())
        assert b"every value is within" in printed.err
        return pl.read_csv(printed.out)

    return ohrl.solve if request.param == "python" else command


@pytest.fixture
def table(tmp_path):
    def written(*rows):
        (tmp_path / "model.csv").write_text(HEADER + "\n".join(rows))
        return tmp_path / "model.csv"

    return written


def test_a_loop_that_costs_one_is_worth_its_geometric_sum(solve, table):
    solved = solve(table("0,0,0,1,-1"), 0.95)
    assert solved.columns == ["state", "action", "value"]
    assert solved.rows() == [(0, 0, pytest.approx(-20, abs=1e-12))]


def test_probabilities_that_total_two_are_refused_by_their_pair(solve, table):
    with pytest.raises(ohrl.InputError, match="state 3, action 7 total 2"):
        solve(table("0,0,3,1,0", "3,7,0,1,0", "3,7,3,1,0"), 0.9)


def test_repeated_rows_add_and_a_state_without_rows_is_terminal(solve, table):
    solved = solve(table("a,go,a,0.25,4", "a,go,a,0.25,0", "a,go,end,0.5,2", "a,quit,end,1,3"), 0.9)
    assert solved.rows() == [("a", "go", pytest.approx(2 / 0.55)), ("end", None, 0)]


def test_two_states_match_their_closed_form(solve, table):
    solved = solve(table("0,0,1,1,10", "1,0,0,0.8,-1", "1,0,1,0.2,-1"), 0.99)
    assert solved["value"].to_list() == pytest.approx([392.29911, 386.16071], abs=1e-5)


def test_dry_taxi_without_a_discount(solve, tmp_path):
    path = tmp_path / "dry.toml"
    path.write_text('gamma = 1\n[state]\ns = "category"\n[env]\nid = "Taxi-v4"\n')
    start = known_model(ohrl.load_problem(path)).start
    assert start @ solve(path)["value"].to_numpy() == pytest.approx(7.93, abs=1e-9)


def test_a_paying_loop_without_a_discount_is_refused_by_its_state(solve, table):
    with pytest.raises(ohrl.InputError, match=r"state 'mill' is on a loop .* positive average"):
        solve(table("home,go,mill,1,0", "mill,work,mill,1,1", "mill,quit,end,1,5"), 1)


def test_states_are_named_by_their_observations(solve):
    observations = known_model(ohrl.load_problem("resources")).observations
    assert solve("resources")["state"].to_list() == observations.tolist()


@pytest.mark.parametrize(
    ("row", "gamma", "complaint"),
    [
        ("0,0,0,1,1", None, "--gamma"),
        ("0,0,0,1,1", 1.5, "from 0 to 1"),
        ("0,0,0,1,1", float("nan"), "from 0 to 1"),
        ("0,0,0,1,1e308", 0.99, "overflow"),
    ],
)
def test_what_cannot_be_solved_is_refused(solve, table, row, gamma, complaint):
    with pytest.raises(ohrl.InputError, match=complaint):
        solve(table(row), gamma)


def test_a_large_data_frame_satisfies_bellmans_equation():
    mdp = shapes.queue(LARGE)
    solved = ohrl.solve(shapes.table(mdp), 0.99)
    values = solved["value"].to_numpy()
    q = (mdp.reward + 0.99 * mdp.transition @ values).reshape(LARGE, -1)
    assert q.max(axis=1) == pytest.approx(values, abs=1e-10)
    assert q[range(LARGE), solved["action"]] == pytest.approx(values, abs=1e-10)
    assert solved["action"].n_unique() > 1


def test_a_horizon_gives_each_step_its_own_decision(tmp_path, capsys):
    rows = ["young,grow,old,1,0", "young,cut,young,1,1", "old,grow,old,1,0", "old,cut,young,1,3"]
    (path := tmp_path / "forest.csv").write_text(HEADER + "\n".join(rows))
    assert main(["solve", str(path), "--horizon", "3"]) == 0
    found = pl.read_csv(capsys.readouterr().out.encode())
    values = {(state, step): value for state, step, _, value in found.rows()}
    assert [values["young", t] for t in range(3)] == [4, 3, 1]
    assert [values["old", t] for t in range(3)] == [6, 4, 3]


def test_a_horizon_too_long_for_the_model_is_refused():
    dense = [[[1 / 500] * 500] * 500]
    with pytest.raises(ohrl.InputError, match="25,000,000,000 transitions"):
        ohrl.solve((dense, [0] * 500), horizon=100_000)

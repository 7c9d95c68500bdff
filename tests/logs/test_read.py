import gzip
import tomllib
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ohrl
from ohrl import InputError, Problem
from ohrl.tables.write import write_table

STEPS = "episode,time,s,action,reward\n"
MOVES = "s,action,reward,next_s\n"


def problem(state="category", actions=None, terminal=None, **log):
    state = state if isinstance(state, dict) else {"s": state}
    return Problem(gamma=0.9, state=state, actions=actions, terminal=terminal, log=log)


@pytest.fixture
def save(tmp_path):
    def save(content, name="log.csv"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def moves(log):
    """Each transition as `A x 1 B`, followed by `.` if terminated and `/` if truncated."""
    return [
        f"{r['s']} {r['action']} {r['reward']:g} {r['next_s']}"
        + "." * r["terminated"]
        + "/" * r["truncated"]
        for r in log.frame().iter_rows(named=True)
    ]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_what_is_written_reads_back_exactly(tmp_path, suffix):
    state = {"time": "category", "action": ["=1+1", "'@x", "-5"], "mask_-go": "number"}
    task = problem(state, actions=["-go", "NA", "never"])
    task, states = task.encode([["007", "=1+1", 0.1], ["7", "'@x", 1e-300], ['a,"b', "-5", -1.234]])
    mask = np.array([[1, 0, 1], [1, 1, 0], [0, 1, 0]], dtype=bool)
    log = ohrl.Log.of(
        task,
        states,
        source=np.array([0, 1, 2]),
        target=np.array([1, 2, 0]),
        action=np.array([0, 1, 1]),
        reward=np.array([1 / 3, -1000.0, 1.234]),
        terminated=np.array([False, True, False]),
        truncated=np.array([False, False, True]),
        episode=np.array([0, 0, 1]),
        probability=np.array([0.5, 1 / 7, 1]),
        mask=mask,
        next_mask=mask[[1, 2, 0]],
    )
    write_table(log.frame(), path := tmp_path / f"log.{suffix}")
    read = ohrl.read_log(path, problem(state, actions=["-go", "NA", "never"]))
    assert read.frame().equals(log.frame())


def test_every_kind_of_source_gives_one_log(tmp_path):
    log = ohrl.collect("taxi", 300, sampler="polled")
    frame = log.frame()
    frame.write_ndjson(tmp_path / "log.jsonl")
    frame.write_excel(tmp_path / "log.xlsx")
    (tmp_path / "log.tsv.gz").write_bytes(gzip.compress(frame.write_csv(separator="\t").encode()))
    arrays = {c.name: np.array(c.to_list()) for c in frame}
    np.savez(tmp_path / "log.npz", **arrays)
    (folder := tmp_path / "parts").mkdir()
    frame[:100].write_csv(folder / "part-2.csv")
    frame[100:].write_parquet(folder / "part-10.parquet")
    (folder / "README.md").write_text("not a table")
    coded = frame.with_columns(pl.col(pl.String).cast(pl.Categorical), pl.col("row").cast(pl.UInt8))
    in_memory = [frame.lazy(), coded, pd.DataFrame(arrays), arrays, frame.to_dicts()]
    for source in [*tmp_path.iterdir(), *in_memory, [frame[150:], frame[:150]]]:
        read = ohrl.read_log(source, "taxi")
        assert read.frame().drop("probability").equals(frame.drop("probability"))
        assert read.probability == pytest.approx(log.probability)


def test_an_array_of_observations_goes_by_position():
    seen = np.array([[0.0, 1.5], [2.0, 3.0], [4.0, 5.0]])
    arrays = {"state": seen[:2], "action": [0, 1], "reward": [1, 2], "next_state": seen[1:]}
    log = ohrl.read_log(arrays, problem({"x": "number", "v": "number"}, ends="cut"))
    assert log.frame().select("x", "v", "next_x", "next_v").rows() == [(0, 1.5, 2, 3), (2, 3, 4, 5)]
    picked = problem({"v": "number"}).replace(log={"state": {"v": "state_1"}, "ends": "cut"})
    assert ohrl.read_log(arrays, picked).frame()["next_v"].to_list() == [3, 5]


@pytest.mark.parametrize(
    ("rows", "ends", "expected"),
    [
        ("1,1,A,x,1\n1,2,B,y,2\n", "cut", ["A x 1 B/"]),
        ("1,1,A,x,1\n1,2,B,y,2\n", "terminal", ["A x 1 B", "B y 2 B."]),
        ("1,,C,,\n1,2,B,y,2\n1,1,A,x,1\n", "cut", ["A x 1 B", "B y 2 C/"]),
        ("1,1,A,x,1\n1,2,C,NA,NA\n1,2,B,y,2\n", "terminal", ["A x 1 B", "B y 2 C."]),
        ("1,1,A,none,1\n1,2,B,none,2\n1,3,C,,\n", "cut", ["A none 1 B", "B none 2 C/"]),
        ("1,1,A,x,1\n1,2,B,,\n1,3,C,x,2\n1,4,D,,\n", "cut", ["A x 1 B/", "C x 2 D/"]),
        ("007,1,A,x,1\n7,1,B,x,2\n", "terminal", ["A x 1 A.", "B x 2 B."]),
    ],
)
def test_steps_become_transitions(save, rows, ends, expected):
    assert moves(ohrl.read_log(save(STEPS + rows), problem(ends=ends))) == expected


def test_a_flag_may_stand_on_the_step_or_on_its_closing_row(save):
    rows = "1,A,x,1,yes\n1,B,,,\n2,A,x,2,no\n2,C,,,yes\n3,A,x,3,no\n3,D,,,no\n"
    log = ohrl.read_log(save("episode,s,action,reward,terminated\n" + rows), problem())
    assert moves(log) == ["A x 1 B.", "A x 2 C.", "A x 3 D/"]


def test_a_terminal_state_is_no_place_for_a_decision(save, caplog):
    rows = "1,1,A,x,1\n1,2,END,x,5\n1,3,END,x,0\n1,4,B,x,2\n1,5,A,x,3\n"
    with pytest.raises(InputError, match="row 3 has a reward, which would be lost"):
        ohrl.read_log(save(STEPS + rows), problem(terminal="s = 'END'"))
    log = ohrl.read_log(save(STEPS + rows.replace("x,5", "x,0")), problem(terminal="s = 'END'"))
    assert moves(log) == ["A x 1 END.", "B x 2 A/"]
    assert log.episode.tolist() == [0, 1]
    assert "left out" in caplog.text


@pytest.mark.parametrize(
    ("text", "place"),
    [(STEPS + "1,1,A,x,1\n1,2,B,x,1\n", "row 3"), (MOVES + "A,x,1,B\n", "s = 'B'")],
)
def test_an_unflagged_ending_is_asked_about(save, text, place):
    with pytest.raises(InputError, match=f'{place}.*ends = "terminal".*ends = "cut"'):
        ohrl.read_log(save(text), problem())


def test_without_episodes_a_state_never_left_is_an_ending(save):
    path = save(MOVES + "A,x,1,B\nB,x,1,C\n")
    assert moves(log := ohrl.read_log(path, problem(ends="terminal"))) == ["A x 1 B", "B x 1 C."]
    assert log.episode is None
    assert moves(ohrl.read_log(path, problem(ends="cut"))) == ["A x 1 B", "B x 1 C/"]
    assert moves(ohrl.read_log(save(MOVES + "A,x,1,A\n"), problem())) == ["A x 1 A"]


def test_a_next_state_may_be_missing_only_at_an_ending(save):
    header = "s,action,reward,next_s,terminated\n"
    assert moves(ohrl.read_log(save(header + "A,x,1,,true\n"), problem())) == ["A x 1 A."]
    with pytest.raises(InputError, match="row 3, column 'next_s'"):
        ohrl.read_log(save(header + "A,x,1,,true\nA,x,1,,false\n"), problem())


def test_an_episode_may_span_files_and_numbering_may_restart(save, caplog):
    first = save(STEPS + "1,0,A,x,1\n1,1,B,x,2\n", "a.csv")
    rest, fresh = save(STEPS + "1,2,C,,\n", "b.csv"), save(STEPS + "1,0,D,x,3\n1,1,E,,\n", "c.csv")
    log = ohrl.read_log([first, rest, fresh], problem(ends="cut"))
    assert moves(log) == ["A x 1 B", "B x 2 C/", "D x 3 E/"]
    assert log.where(2).endswith("c.csv, row 2") and "afresh" in caplog.text


def test_without_an_episode_column_each_file_is_an_episode(save):
    paths = [save(f"s,action,reward\n{a},x,1\n{b},,\n", f"{a}.csv") for a, b in ("AB", "CD")]
    assert moves(ohrl.read_log(paths, problem(ends="cut"))) == ["A x 1 B/", "C x 1 D/"]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (STEPS + "1,0,A,x,1\n1,1,B,x,2\n", "begin with the same rows"),
        (STEPS + "1,1,B,x,2\n1,2,C,x,2\n", r"a.csv, row 3 and .*b.csv, row 2 have the same"),
        ("time,s,action,reward\n0,A,x,1\n", "has the column 'episode'"),
    ],
)
def test_files_that_do_not_fit_together_are_refused(save, other, message):
    paths = [save(STEPS + "1,0,A,x,1\n1,1,B,x,2\n", "a.csv"), save(other, "b.csv")]
    with pytest.raises(InputError, match=message):
        ohrl.read_log(paths, problem(ends="cut"))
    with pytest.raises(InputError, match="given twice"):
        ohrl.read_log([paths[0], paths[0].parent], problem(ends="cut"))


@pytest.mark.parametrize(
    ("column", "cells", "entry"), [("user_id", "aabb", "episode"), ("done", "0101", "terminated")]
)
def test_steps_are_not_joined_across_a_column_that_divides_them(column, cells, entry):
    table = {column: list(cells), "s": list("ABCD"), "action": ["x"] * 4, "reward": [1] * 4}
    with pytest.raises(InputError, match=f'write {entry} = "{column}"'):
        ohrl.read_log(table, problem(ends="terminal"))
    assert moves(ohrl.read_log(table, problem(ends="terminal", **{entry: column})))[1] == "B x 1 B."
    assert moves(ohrl.read_log(table, problem(ends="terminal", **{entry: ""})))[1] == "B x 1 C"


def test_what_goes_unread_is_mentioned(save, caplog):
    save("s,action,reward", "logs/more.txt")
    path = save("step,s,action,reward\n1,A,x,1\n2,B,x,1\n", "logs/log.csv")
    ohrl.read_log(path.parent, problem(ends="terminal"))
    assert "left out 'more.txt'" in caplog.text


def test_dates_are_refused_only_if_their_order_is_in_doubt(save):
    task = problem(ends="cut")
    doubtful = save(STEPS + "1,01/02/2024,A,x,1\n1,02/01/2024,B,x,2\n")
    with pytest.raises(InputError, match=r"day first.*month first"):
        ohrl.read_log(doubtful, task)
    telling = save(STEPS + "1,13/02/2024,C,x,3\n", "more.csv")
    assert moves(ohrl.read_log([doubtful, telling], task)) == ["B x 2 A", "A x 1 C/"]


def test_times_keep_their_nanoseconds():
    time = pl.Series([datetime(2024, 1, 1)] * 2, dtype=pl.Datetime("ns")).cast(pl.Int64)
    time = (time + pl.Series([1, 0])).cast(pl.Datetime("ns"))
    for column in (time, pl.Series([1, 0]).cast(pl.Duration("ns"))):
        frame = pl.DataFrame({"time": column, "s": ["B", "A"], "action": "x", "reward": 1})
        assert moves(ohrl.read_log(frame, problem(ends="cut"))) == ["A x 1 B/"]


@pytest.mark.parametrize(
    ("cells", "reward", "expected"),
    [
        (["1", "0"], "CASE WHEN v = 1 THEN -10.075 ELSE -0.002293 END", [-10.075, -0.002293]),
        (["Yes", "no"], "CASE WHEN v = 1 THEN 5 ELSE 0 END", [5, 0]),
        (["TRUE", "false"], "CASE WHEN v THEN 5 ELSE 0 END", [5, 0]),
        ([" Sold", "kept"], "CASE WHEN v = 'sold' THEN 5 ELSE 0 END", [5, 0]),
        (["01", "02"], "CASE WHEN v = 1 THEN 5 ELSE 0 END", [5, 0]),
        (["007", "7"], "CASE WHEN v = '007' THEN 5 ELSE 0 END", [5, 0]),
        (["007", "7"], "length(concat(v, 'a'))", [4, 2]),
        (["1.200,5", "(3)"], "-V / 2", [-600.25, 1.5]),
        (["NA", "2"], "coalesce(v, 9)", [9, 2]),
        (["1", "2"], "-1", [-1, -1]),
        (np.array([1, 200], np.uint8), "v * 2 - 3", [-1, 397]),
    ],
)
def test_expressions_see_cells_as_their_types(cells, reward, expected):
    frame = pl.DataFrame({"s": "A", "action": "x", "next_s": "A", "v": cells})
    assert ohrl.read_log(frame, problem(reward=reward)).reward.tolist() == expected


@pytest.mark.parametrize(
    ("cell", "reward", "message"),
    [
        ("#REF!", "CASE WHEN v = 1 THEN 1 ELSE 0 END", "row 3, column 'v'.*not a number"),
        ("3", "-w", r"\[log\] reward.*unknown name 'w'"),
        ("3", "(SELECT 1 FROM t)", "subquery"),
        ("3", "sum(v)", "unknown function"),
    ],
)
def test_a_failing_expression_names_the_cause(cell, reward, message):
    frame = pl.DataFrame({"s": "A", "action": "x", "next_s": "A", "v": ["1", "2", cell]})
    with pytest.raises(InputError, match=message):
        ohrl.read_log(frame, problem(reward=reward))


def test_a_next_column_is_never_paired_with_a_state_computed_otherwise(save):
    path = save(MOVES + "15,x,1,12\n")
    binned = {"state": {"s": "floor(s / 10)"}}
    with pytest.raises(InputError, match=r"set next_state\.s"):
        ohrl.read_log(path, problem().replace(log=binned))
    both = binned | {"next_state": {"s": "floor(next_s / 10)"}}
    assert moves(ohrl.read_log(path, problem().replace(log=both))) == ["1 x 1 1"]


def test_a_list_of_probabilities_gives_that_of_the_action(save):
    rows = 'A,0,1,A,"[0.25, 0.75]"\nA,1,1,A,"[0.4,0.6]"\n'
    path = save(MOVES.strip() + ",probability\n" + rows)
    assert ohrl.read_log(path, problem()).probability.tolist() == [0.25, 0.6]
    with pytest.raises(InputError, match=r"row 2, column 'probability'.*3 actions"):
        ohrl.read_log(path, problem(actions=[0, 1, 2]))
    assert ohrl.read_log(path, problem(actions=[0, 1, 2], probability="")).probability is None


def test_masks_follow_the_steps_and_name_untaken_actions(save):
    text = "s,action,reward,mask_x,mask_y\nA,x,1,1,0\nB,x,1,1,1\nC,,,0,1\n"
    log = ohrl.read_log(save(text), problem(ends="cut"))
    assert log.problem.actions == ["x", "y"]
    assert log.mask.tolist() == [[True, False], [True, True]]
    assert log.next_mask.tolist() == [[True, True], [False, True]]


@pytest.mark.parametrize("suffix", ["parquet", "csv.gz", "xlsx", "jsonl", "csv"])
def test_empty_cut_and_corrupt_files_are_named(tmp_path, suffix):
    frame = pl.DataFrame({"s": ["A"] * 50, "action": "x", "reward": 1.5, "next_s": "A"})
    path = tmp_path / f"log.{suffix}"
    if suffix == "csv.gz":
        path.write_bytes(gzip.compress(frame.write_csv().encode()))
    else:
        getattr(frame, "write_" + {"xlsx": "excel", "jsonl": "ndjson"}.get(suffix, suffix))(path)
    whole = path.read_bytes()
    for damaged in (b"", whole[:-5], np.random.default_rng(0).bytes(500)):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=path.name):
            ohrl.read_log(path, problem())


NAMES = [
    "s",
    "next_s",
    "action",
    "reward",
    "episode",
    "time",
    "terminated",
    "probability",
    "mask_x",
    "S",
    "",
]
CELLS = ["0", "1", "1", "2", "x", "", "NA", "1,5", "1e999", "true", "2024-01-31", '"', "[1]", "é"]
TYPED = [
    st.sampled_from(CELLS),
    st.integers(0, 1),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(),
    st.booleans(),
    st.dates(),
    st.binary(max_size=2),
    st.lists(st.floats(0, 1), max_size=2),
]
PROBLEMS = st.sampled_from(
    [
        problem(ends="cut"),
        problem([0, 1], actions=[0, 1], ends="terminal"),
        problem("number", ends="terminal", reward="-reward + 1"),
        problem(terminal="s = 1"),
        problem(ends="cut", weight="reward", duration="LEAD(s, 1, 1)").replace(horizon=2),
        problem("number").replace(horizon=1),
    ]
)


@st.composite
def frames(draw):
    size = draw(st.integers(0, 4))
    names = ["s", "action", "reward", *draw(st.lists(st.sampled_from(NAMES), max_size=4))]
    kinds = {name: draw(st.sampled_from(TYPED + [st.integers(0, 1)] * 12)) for name in names}
    gaps = {
        name: kind | st.none() if draw(st.integers(0, 4)) == 0 else kind
        for name, kind in kinds.items()
    }
    return pl.DataFrame(
        {n: draw(st.lists(c, min_size=size, max_size=size)) for n, c in gaps.items()}
    )


def result_or_refusal(source, task):
    try:
        log = ohrl.read_log(source, task)
    except InputError:
        return
    assert len(log) and not np.isinf(log.reward).any() and log.action.min() >= 0
    assert ohrl.check(log).transitions == len(log)


@settings(max_examples=150)
@given(frames(), PROBLEMS)
def test_any_frame_gives_a_log_or_an_input_error(frame, task):
    result_or_refusal(frame, task)


@settings(max_examples=80)
@given(
    st.lists(
        st.tuples(st.integers(0, 90), st.sampled_from([*CELLS, ",", "\n", "\0", ";"])), max_size=4
    ),
    PROBLEMS,
)
def test_any_damage_to_a_file_gives_a_log_or_an_input_error(tmp_path_factory, edits, task):
    text = STEPS + "1,1,0,0,1.5\n1,2,1,1,2\n2,1,1,0,0\n2,2,0,1,1\n2,3,1,,\n"
    for place, new in edits:
        text = text[:place] + new + text[place + 1 :]
    (path := tmp_path_factory.getbasetemp() / "damaged.csv").write_text(text, encoding="utf-8")
    result_or_refusal(path, task)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("A,5,1\nB,,2\nC,5,3\n", ["A 5 1 B", "B 0 2 C/"]),
        ("A,oil,1\nB,,2\nC,oil,3\n", ["A oil 1 B", "B none 2 C/"]),
        ("A,yes,1\nB,,2\nC,yes,3\n", ["A True 1 B", "B False 2 C/"]),
    ],
)
def test_the_advice_for_an_empty_cell_keeps_its_step(save, rows, expected):
    path, mapping = save("s,Order qty,reward\n" + rows), {"action": "Order qty", "ends": "cut"}
    with pytest.raises(InputError, match=r"row 3.*coalesce") as refusal:
        ohrl.read_log(path, problem(**mapping))
    assert "remove" not in str(refusal.value)
    advice = tomllib.loads(str(refusal.value).partition("[log]: ")[2])
    assert moves(ohrl.read_log(path, problem().replace(log=mapping | advice))) == expected


@pytest.mark.parametrize(
    "rows", ["1,2,B,x,oops\n", ",2,B,x,0\n", "1,,B,x,0\n", "1,2,B,,\n1,3,B,,\n"]
)
def test_no_error_advises_removing_a_step(save, rows):
    with pytest.raises(InputError, match="row 3") as refusal:
        ohrl.read_log(save(STEPS + "1,1,A,x,0\n" + rows + "1,4,C,x,0\n"), problem(ends="cut"))
    assert "remove" not in str(refusal.value)


def test_a_missing_column_is_to_be_named_under_log(save):
    with pytest.raises(InputError, match=r"under \[log\], as action = .*'s', 'Qty', 'reward'"):
        ohrl.read_log(save("s,Qty,reward\nA,1,0\n"), problem())


def test_a_folder_is_read_without_the_policies_in_it(save, tmp_path, caplog):
    save(MOVES + "A,x,1,B\nB,x,0,A\n")
    for out in (tmp_path / "out", tmp_path / "out", tmp_path):
        ohrl.fit(tmp_path, problem(), out=out, report=False)
        (out / "report.html").touch()
    caplog.clear()
    assert len(ohrl.read_log(tmp_path, problem())) == 2
    assert not caplog.messages
    with pytest.raises(InputError, match="a policy, but no log"):
        ohrl.read_log(tmp_path / "out", problem())
    save(MOVES + "A,y,1,B\n", "out/policy.csv")
    assert len(ohrl.read_log(tmp_path, problem())) == 3


def test_many_small_files_read_as_their_one_table_and_keep_their_row_numbers(save):
    rows = [f"{e},{t},{'ABC'[(e + t) % 3]},x,{e / 4}\n" for e in range(9) for t in range(3)]
    files = [save(STEPS + "".join(rows[3 * e : 3 * e + 3]), f"{e}.csv") for e in range(9)]
    files[4] = save((STEPS + "".join(rows[12:15])).replace(",", "\t"), "4.csv")
    task = problem(ends="cut")
    log = ohrl.read_log(files, task)
    assert moves(log) == moves(ohrl.read_log(save(STEPS + "".join(rows)), task))
    assert [log.where(i) for i in (3, 16)] == [f"{files[1]}, row 3", f"{files[8]}, row 2"]
    save(STEPS + "7,0,A,x,1\n7,1,B,x,much\n", "7.csv")
    with pytest.raises(InputError, match=r"7\.csv, row 3, column 'reward'"):
        ohrl.read_log(files, task)


@pytest.mark.parametrize("first", ["2;x;1.200\n3;x;950\n", "2,5;x;1200\n3;x;950\n"])
def test_small_files_keep_their_own_decimal_marks(save, first):
    texts = [first, "2.5;x;1.25\n3;x;7\n"]
    files = [save("s;action;reward\n" + text, f"{i}.csv") for i, text in enumerate(texts)]
    log = ohrl.read_log(files, problem("number", ends="terminal"))
    assert log.reward.tolist() == [1200, 950, 1.25, 7]

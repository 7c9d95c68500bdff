import gzip
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import ohrl
from ohrl import InputError, Problem
from ohrl.logs import stream, survey
from ohrl.logs.counts import Counts
from ohrl.logs.findings import Findings
from ohrl.logs.sampling import Reservoir
from ohrl.logs.summary import LogSummary, Wanted
from ohrl.parallel import Workers

SHORT = Wanted(rows=40, findings=True, marks=True)


def streamed(source, problem, workers=Workers(), shard_rows=25, wanted=SHORT):  # noqa: B008
    """The summary of a log that counts as long, in shards of a few rows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "SHARD_ROWS", shard_rows)
        patch.setattr(stream, "_FEW_SHARDS", 0)
        patch.setattr("ohrl.tables.shards.LEAD_BYTES", 400)
        return stream.summarise(source, problem, wanted, workers)


def count_logs(*arguments, **options):
    return streamed(*arguments, **options).counts


def problem(**log):
    return Problem(gamma=0.9, state={"s": "category", "n": [0, 1]}, log=log)


def steps(seed, size=120):
    """Episodes of about six steps, with endings, cut-offs, masks and a label that is rare."""
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "episode": np.sort(rng.integers(size // 6, size=size)) * 10,
            "time": np.arange(size),
            "s": [*rng.choice(list("ABC"), size - 2), "rare", "A"],
            "n": rng.integers(2, size=size),
            "action": rng.choice(["x", "y"], size),
            "reward": rng.normal(size=size),
            "terminated": rng.random(size) < 0.1,
            "truncated": rng.random(size) < 0.1,
            "mask_y": rng.random(size) < 0.1,
        }
    )
    return frame.with_columns(next_s=pl.Series(rng.choice(list("ABCYZ"), size)), next_n=pl.col("n"))


def cells(counts):
    states = counts.problem.space.frame(counts.states).rows()
    columns = [counts.source, counts.action, counts.target, counts.terminated, counts.rewards.count]
    mask = None if counts.mask is None else counts.mask.tolist()
    return states, list(counts.problem.actions), [column.tolist() for column in columns], mask


def assert_same(found, expected):
    assert cells(found) == cells(expected)
    for name in ("mean", "squares", "weight", "known", "extra_discount", "low", "high"):
        assert getattr(found.rewards, name) == pytest.approx(
            getattr(expected.rewards, name), nan_ok=True
        )


def shuffled(frame):
    return frame.sample(fraction=1, shuffle=True, seed=0)


def stepwise(frame):
    return frame.drop("next_s", "next_n")


def closed(frame):
    last = frame.group_by("episode", maintain_order=True).last().select("episode", "s", "n")
    return pl.concat([stepwise(frame), last], how="diagonal")


def dated(frame):
    """Only the last rows show that the day comes first."""
    days = pl.date(2024, 1 + pl.col("time") // 12, 1 + pl.col("time") % 12)
    days = pl.when(pl.col("time") == 119).then(pl.date(2024, 12, 31)).otherwise(days)
    return stepwise(frame).with_columns(time=days.dt.strftime("%d/%m/%Y")).reverse()


LAYOUTS = {
    "transitions": lambda frame: frame,
    "no episodes": lambda frame: frame.drop("episode"),
    "steps": stepwise,
    "shuffled steps": lambda frame: shuffled(stepwise(frame)),
    "steps in file order": lambda frame: shuffled(stepwise(frame)).drop("time"),
    "one long episode": lambda frame: stepwise(frame).drop("episode"),
    "flags alone": lambda frame: stepwise(frame).drop("episode", "time"),
    "closing rows": closed,
    "text ids": lambda frame: stepwise(frame).with_columns(
        episode="p" + pl.col("episode").cast(str)
    ),
    "text ids in long runs": lambda frame: stepwise(frame).with_columns(
        episode="p" + (pl.col("time") // 14 * 7 % 5).cast(str)
    ),
    "dates": dated,
}


@pytest.mark.parametrize("ends", ["cut", "terminal"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_shards_count_as_the_whole_does(tmp_path, caplog, monkeypatch, layout, ends):
    monkeypatch.setattr("ohrl.logs.summary._SPARE", 3)  # so small a sample varies more
    frame = LAYOUTS[layout](steps(len(layout)))
    frame[:90].write_parquet(tmp_path / "1.parquet")
    frame[:0].write_parquet(tmp_path / "2.parquet")
    frame[90:].write_csv(tmp_path / "3.csv")
    log = ohrl.read_log(tmp_path, problem(ends=ends))
    said = caplog.messages
    caplog.clear()
    found, expected = streamed(tmp_path, problem(ends=ends)), LogSummary.of(log, SHORT)
    assert sorted(caplog.messages) == sorted(said)
    assert_same(found.counts, Counts.of(log))
    assert found.transitions == len(log)
    assert found.findings == replace(Findings.of(log), paid=pytest.approx(log.reward.sum()))
    if not log.reading.gaps:  # they make groups, which are numbered otherwise in a stream
        assert_same(found.marked, expected.marked)
        assert found.sample.frame().equals(expected.sample.frame())
        assert 20 <= len(found.sample) <= 40


@pytest.mark.parametrize("layout", ["transitions", "shuffled steps", "dates"])
def test_a_short_log_that_is_read_in_shards_is_the_same_log(tmp_path, layout):
    LAYOUTS[layout](steps(0)).write_csv(path := tmp_path / "log.csv")
    found = streamed(path, problem(), wanted=Wanted())
    assert found.whole and found.sample.frame().equals(ohrl.read_log(path, problem()).frame())


def test_text_is_cut_between_rows_and_they_keep_their_numbers(tmp_path, caplog):
    remark = pl.when(pl.col("time") % 5 == 0).then(pl.lit('two\nlines, "quoted"'))
    text = steps(0).with_columns(remark=remark).write_csv(separator=";", line_terminator="\r\n")
    (path := tmp_path / "log.csv").write_text(f"Export\r\n{text}\r\nSource: a test\r\n", newline="")
    log, said = ohrl.read_log(path, problem()), caplog.messages
    caplog.clear()
    assert streamed(path, problem(), shard_rows=7, wanted=Wanted()).sample.row.tolist() == list(
        log.row
    )
    assert caplog.messages == said
    lines = steps(0).write_csv().splitlines()
    path.write_text("\n".join([*lines[:100], lines[100] + ",extra", *lines[101:]]))
    with pytest.raises(InputError, match="row 101 has more cells"):
        streamed(path, problem())


@pytest.mark.parametrize("afresh", [False, True])
def test_small_files_are_linked_together(tmp_path, afresh):
    frame = stepwise(steps(0, 300))
    for k, part in enumerate(frame.iter_slices(10)):
        first = pl.col("episode", "time").first()
        part.with_columns(pl.col("episode", "time") - first * afresh).write_csv(
            tmp_path / f"{k}.csv"
        )
    expected = Counts.of(ohrl.read_log(tmp_path, problem()))
    assert_same(count_logs(tmp_path, problem(), shard_rows=150), expected)


def test_a_long_gzip_file_is_unpacked_and_cut(tmp_path, monkeypatch):
    monkeypatch.setattr("ohrl.tables.shards._MOST_GZIP_BYTES", 100)
    (path := tmp_path / "log.csv.gz").write_bytes(gzip.compress(steps(0).write_csv().encode()))
    expected = Counts.of(ohrl.read_log(path, problem()))
    monkeypatch.setattr(stream, "read_log", None)
    assert_same(count_logs(path, problem()), expected)


def test_episodes_that_only_flags_separate_are_not_held_at_once(monkeypatch):
    frame, sizes, link = stepwise(steps(0, 900)).drop("episode", "time"), [], stream.Reader.link
    monkeypatch.setattr(stream.Reader, "link", lambda *x: sizes.append(len(x[1])) or link(*x))
    assert streamed(frame, problem(), shard_rows=150).transitions > 700
    assert max(sizes) <= 150


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text.replace("\n", "\r\r\n"),
        lambda text: text.replace("\n", "\r", 2),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.replace(",\n", ',5" pipe\n', 1),
        lambda text: text.replace(",\n", ',5" pipe\n'),
        lambda text: text.replace('"two\nlines"', 'pipe 5 "'),
        lambda text: text.replace('"two\nlines"', 'a;"b\n'),
    ],
)
def test_text_whose_rows_only_a_parser_can_tell_is_read_as_a_whole_is(tmp_path, spoil):
    note = pl.when(pl.col("time") % 7 == 0).then(pl.lit("two\nlines"))
    text = steps(0).with_columns(note=note).drop("episode").write_csv()
    (path := tmp_path / "log.csv").write_text(spoil(text), newline="")
    found, log = streamed(path, problem(), wanted=Wanted()).sample, ohrl.read_log(path, problem())
    assert found.frame().equals(log.frame()) and list(found.row) == list(log.row)


@pytest.mark.parametrize("most", [0, 40])
def test_a_sample_keeps_no_chunk_alive(most):
    chunk = ohrl.read_log(steps(0), problem())
    (part,) = Reservoir.of(chunk, most, 0.5, by_group=False).parts
    assert part.reward.base is None and len(part) < len(chunk)


def test_a_frame_is_cut_into_shards_too():
    frame = shuffled(stepwise(steps(0)))
    assert_same(count_logs(frame, problem()), Counts.of(ohrl.read_log(frame, problem())))


def test_an_episode_that_comes_back_after_several_shards_is_joined(tmp_path):
    frame = stepwise(steps(0))
    pl.concat([frame[:10], frame[11:90], frame[10], frame[90:]]).write_parquet(tmp_path / "a.pq")
    assert_same(count_logs(tmp_path, problem()), Counts.of(ohrl.read_log(frame, problem())))


def test_counts_give_up_their_marks_and_then_themselves_when_cells_are_too_many(monkeypatch):
    cells = len(Counts.of(ohrl.read_log(frame := steps(0), problem())).source)
    monkeypatch.setattr("ohrl.logs.summary.MOST_CELLS", cells)
    assert streamed(frame, problem()).marked.marks == {}
    monkeypatch.setattr("ohrl.logs.summary.MOST_CELLS", cells - 1)
    assert streamed(frame, problem()).counts is None
    needed = streamed(frame, problem(), wanted=replace(SHORT, all_counts=True))
    assert len(needed.counts.source) == cells
    monkeypatch.setattr("ohrl.logs.summary._MOST_NEEDED_CELLS", cells - 1)
    with pytest.raises(InputError, match="distinct transitions, which is the limit"):
        streamed(frame, problem(), wanted=replace(SHORT, all_counts=True))


def unknown(name, every):
    return pl.when(pl.col("time") % every != 30).then(name).alias(name)


@pytest.mark.parametrize(
    ("change", "horizon", "log"),
    [
        (lambda f: f.with_columns(unknown("s", 40), unknown("n", 1000)), None, {}),
        (lambda f: stepwise(f).with_columns(unknown("n", 1000)), 20, {}),
        (lambda f: shuffled(stepwise(f)).filter(pl.col("time") % 9 > 0), 20, {}),
        (lambda f: stepwise(f).drop("episode").with_columns(unknown("reward", 40)), 1, {}),
        (lambda f: stepwise(f).with_columns(reward=pl.when("terminated").then("reward")), None, {}),
        (lambda f: stepwise(f).rename({"time": "t"}).filter(pl.col("t") % 9 > 0), None, {}),
        (lambda f: f, None, {"weight": "1 + n", "duration": "1 + time % 3"}),
        (lambda f: shuffled(stepwise(f)), None, {"action": "LEAD(action)", "reward": "LEAD(n)"}),
    ],
)
def test_every_shape_counts_in_shards_as_a_whole(tmp_path, change, horizon, log):
    change(steps(3)).write_parquet(path := tmp_path / "log.parquet")
    task = problem(**log).replace(horizon=horizon)
    assert_same(count_logs(path, task, shard_rows=25), Counts.of(ohrl.read_log(path, task)))


def test_expressions_and_nested_columns_are_read_in_shards(tmp_path):
    frame = stepwise(steps(0)).select(pl.struct("s", "n").alias("seen"), pl.exclude("s", "n"))
    frame.rename({"reward": "Cost"}).write_parquet(path := tmp_path / "log.parquet")
    reward = "CASE WHEN action = 'x' THEN -cost ELSE 0 END"
    task = problem(state={"s": "seen.s", "n": "seen.n"}, reward=reward, episode="episode / 10")
    assert_same(count_logs(path, task, shard_rows=50), Counts.of(ohrl.read_log(path, task)))


@pytest.mark.parametrize(
    ("usual", "odd", "column"),
    [
        (["A", "B"], "B", "s"),
        (["B", "C"], "A", "s"),
        (["B", "C"], "A", "next_s"),
        (["1", "2"], "01", "s"),
        (["A", "B"], " A", "s"),
        ([5, 7], 6, "s"),
        ([5, 10**12], -3, "next_s"),
        (["A", "B"], "w", "action"),
    ],
)
def test_a_label_in_one_middle_shard_is_found(tmp_path, usual, odd, column):
    labels = pl.Series(usual * 60)
    frame = steps(0).with_columns(s=labels, next_s=labels.reverse())
    frame[60, column] = odd
    frame.write_parquet(path := tmp_path / "log.parquet")
    expected = Counts.of(ohrl.read_log(path, problem()))
    assert_same(count_logs(path, problem(), shard_rows=25), expected)
    frame.write_csv(path := tmp_path / "log.csv")
    assert_same(Counts.of(ohrl.read_log(path, problem())), expected)


def test_labels_are_surveyed_only_at_the_ends_unless_they_differ(tmp_path, monkeypatch):
    surveyed, undeclared = [], survey.undeclared
    monkeypatch.setattr(survey, "undeclared", lambda f: surveyed.append(f) or undeclared(f))
    frame = stepwise(steps(0)).with_columns(s=pl.Series(["ab", "cd"] * 60))
    frame.write_parquet(path := tmp_path / "log.parquet")
    count_logs(path, problem(), shard_rows=25)
    assert len(surveyed) == 2
    frame[60, "s"] = "Ab"
    frame.write_parquet(path := tmp_path / "other.parquet")
    with pytest.raises(InputError, match=r"row 61.*letter case"):
        count_logs(path, problem(), shard_rows=25)


def test_workers_change_nothing(tmp_path):
    shuffled(stepwise(steps(0))).write_parquet(path := tmp_path / "log.parquet")
    alone, shared = (count_logs(path, problem(), Workers(jobs=jobs), 50) for jobs in (1, 2))
    assert cells(alone) == cells(shared)
    assert alone.rewards.mean.tolist() == shared.rewards.mean.tolist()


@pytest.mark.parametrize("short", ["0.csv", "3.csv"])
def test_unlike_small_files_are_read_alike_whole_and_in_parts(tmp_path, short):
    def write(name, episode, days, rewards):
        rows = [f"{episode};{day};A;0;x;{rewards[day % 2]}\n" for day in days]
        (tmp_path / name).write_text("episode;day;s;n;action;reward\n" + "".join(rows))

    days = [*range(20), *range(30, 50)]
    write("1.csv", 1, days, ["1.200", "950"])
    write("2.csv", 2, days, ["2.5", "3.25"])
    write(short, 3, [3], ["1", "1"])
    log = ohrl.read_log(tmp_path, task := problem(ends="cut"))
    assert (len(log), log.reward.max()) == (76, 1200)
    counts = count_logs(tmp_path, task)
    assert cells(counts) == cells(Counts.of(log))
    assert counts.rewards.high.max() == 1200


def changed(name, value):
    row = pl.int_range(pl.len()) == 100
    return pl.when(row).then(pl.lit(value)).otherwise(name).alias(name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.with_columns(changed("reward", np.inf)), "row 101, column 'reward'"),
        (lambda f: f.with_columns(changed("n", 7)), "row 101, column 'n'"),
        (lambda f: f.with_columns(changed("action", None)), "row 101, column 'action'"),
        (lambda f: f.rename({"terminated": "done"}), 'terminated = "done"'),
        (lambda f: f.rename({"time": "step"}).reverse(), 'time = "step"'),
        (
            lambda f: f.drop("truncated").with_columns(
                episode=pl.col("time") // 4, terminated=pl.col("time") % 4 == 3, s=pl.lit("A")
            ),
            "horizon = 4",
        ),
        (lambda f: f.with_columns(changed("s", "Rare")), "letter case"),
        (lambda f: pl.concat([f, f[3]]), "row 4 and .*row 121 have the same"),
        (lambda f: f.drop("terminated"), "ends ="),
        (lambda f: f.drop("terminated", "episode"), "never left"),
        (lambda f: f.drop("reward"), "unknown column 'reward'"),
    ],
)
def test_shards_are_checked_as_the_whole_is(tmp_path, change, message):
    change(steps(0)).write_parquet(path := tmp_path / "log.parquet")
    with pytest.raises(InputError, match=message):
        ohrl.read_log(path, problem())
    with pytest.raises(InputError, match=message):
        count_logs(path, problem(), shard_rows=50)


def test_a_parquet_file_that_is_cut_off_is_refused(tmp_path):
    steps(0).write_parquet(path := tmp_path / "log.parquet")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"log\.parquet.*cut off"):
        count_logs(path, problem())


def test_counts_agree_with_a_group_by():
    frame = steps(0, 600).drop("episode")
    counts = Counts.of(ohrl.read_log(frame, problem()))
    keys, reward = ["s", "n", "action", "next_s", "next_n", "terminated"], pl.col("reward")
    spread = reward.var(ddof=0) * pl.len()
    peer = frame.group_by(keys).agg(pl.len(), mean=reward.mean(), squares=spread).sort(keys)
    assert counts.rewards.count.tolist() == peer["len"].to_list()
    assert counts.rewards.mean == pytest.approx(peer["mean"].to_numpy())
    assert counts.rewards.squares == pytest.approx(peer["squares"].to_numpy())


@pytest.mark.parametrize("gaps", [None, "cut", "join"])
@pytest.mark.parametrize("order", [stepwise, lambda frame: shuffled(dated(frame))])
def test_gaps_are_judged_by_the_whole_log(tmp_path, caplog, order, gaps):
    """On its own, the last shard would seem to keep a clock of two."""
    time = pl.col("time")
    frame = order(steps(1).filter(time % 7 != 3, (time < 90) | (time % 2 == 1)))
    frame.write_parquet(path := tmp_path / "log.parquet")
    log = ohrl.read_log(path, problem(gaps=gaps))
    said = caplog.messages
    caplog.clear()
    assert_same(count_logs(path, problem(gaps=gaps), shard_rows=20), Counts.of(log))
    assert caplog.messages == said
    assert "gaps in" in log.reading.gaps and (log.reading.gaps in " ".join(said)) == (gaps is None)


@pytest.mark.parametrize("layout", ["steps", "shuffled steps", "text ids"])
def test_episodes_that_share_a_slot_stay_apart(tmp_path, monkeypatch, layout):
    monkeypatch.setattr("ohrl.logs.survey._MOST_KEYS", 10)
    monkeypatch.setattr("ohrl.logs.survey._SLOTS", 32)
    frame = steps(2).with_columns(episode=(pl.col("episode") - 90) * (2**55 + 1))
    LAYOUTS[layout](frame).write_parquet(path := tmp_path / "log.parquet")
    expected = Counts.of(ohrl.read_log(path, problem()))
    assert_same(count_logs(path, problem(), shard_rows=25), expected)

"""Long logs beside a group-by, and reading each format."""

import gzip
import logging
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

import ohrl
from benchmarks.timing import apart, command_seconds, fastest, header, row, timed

BLOCK = 1_000_000
LONG = 10_000_000
MANY = 100_000
COLLECTED = "as `collect` writes it"
STATE = ["row", "col", "passenger", "destination"]
NEXT = [f"next_{name}" for name in STATE]


def main(quick: bool = False) -> None:
    logging.getLogger("ohrl").setLevel(logging.ERROR)
    with TemporaryDirectory() as folder:
        reading(Path(folder), (1_000, 10_000) if quick else (1_000, 100_000, 1_000_000))
    long = BLOCK * (4 if quick else 100)
    tables = {
        f"{LONG:,} rows": streaming(4 * BLOCK if quick else LONG, LAYOUTS),
        f"{long:,} rows, Parquet": streaming(long, [COLLECTED], COMMANDS),
        f"{long:,} rows, CSV": streaming(long, [COLLECTED], ["fit"], "csv"),
    }
    for title, measured in tables.items():
        header(title, "command", "group-by, CPU s", "ohrl, CPU s", "ratio", "peak MB")
        for name, command, peer, ours, memory in measured:
            row(name, command, f"{peer:.1f}", f"{ours:.1f}", f"{ours / peer:.1f}", f"{memory:,.0f}")


def headline(quick: bool = False):
    """For the table of speeds: the best and the worst layout, and a small fit with its report."""
    rows = 4 * BLOCK if quick else LONG
    measured = sorted(streaming(rows, LAYOUTS), key=lambda each: each[3] / each[2])
    for name, _, peer, ours, _ in measured[0], measured[-1]:
        times = f"{ours:.1f} s", f"{peer:.1f} s", f"{ours / peer:.1f} times its time"
        yield f"fit without a report, {rows:,} rows ({name}), against a group-by", *times, "2"
    with TemporaryDirectory() as folder:
        log, problem = three_numbers(Path(folder))
        words = sys.executable, "-m", "ohrl", "fit", log, "--problem", problem, "--out", folder
        seconds = min(command_seconds(*words) for _ in range(2))  # the first may compile
    yield (
        "`ohrl fit` with its report, 5,000 rows of three numbers",
        f"{seconds:.1f} s",
        "",
        "",
        "4 s",
    )


def three_numbers(folder):
    """The files of a log of 100 episodes, in which the action steers one of three numbers."""
    rng, steps = np.random.default_rng(1), []
    state = rng.normal(size=(100, 3))
    for time in range(50):
        action, (x, y, z) = rng.integers(3, size=100), state.T
        columns = {"x": x, "y": y, "z": z, "action": action, "reward": y - x**2}
        steps.append(pl.DataFrame({"episode": range(100), "time": time, **columns}))
        state = 0.9 * state + 0.3 * (rng.normal(size=state.shape) + np.outer(action - 1, [1, 0, 0]))
    pl.concat(steps).write_csv(log := folder / "log.csv")
    variables = "".join(f'{name} = "number"\n' for name in "xyz")
    (problem := folder / "problem.toml").write_text(
        f'gamma = 0.9\n[state]\n{variables}[log]\nends = "cut"'
    )
    return log, problem


@cache
def _polled():
    return ohrl.collect("taxi", 100_000, sampler="polled")


def taxi(rows, seed=0):
    """New episodes of polled Taxi, cut after 200 steps: each step is a logged one of its state."""
    log, rng, steps = _polled(), np.random.default_rng(seed), []
    order, times = np.argsort(log.source), np.bincount(log.source, minlength=len(log.states))
    episode = np.arange(rows // 30 + 1)
    state = rng.choice(log.source[log.first_steps()], len(episode))
    while len(state) and len(steps) < 200:
        step = order[(times.cumsum() - times)[state] + rng.integers(times[state])]
        steps.append((episode, step))
        goes_on = ~log.terminated[step] & (times[log.target[step]] > 0)
        episode, state = episode[goes_on], log.target[step][goes_on]
    episode, step = np.concatenate(steps, axis=1)
    first = np.argsort(episode, kind="stable")[:rows]
    log, episode = log[step[first]], episode[first] + seed * rows
    cut = (np.diff(episode, append=-1) != 0) & ~log.terminated
    return replace(log, episode=episode, truncated=cut).frame()


def reading(folder, sizes):
    problem, seconds = ohrl.load_problem("taxi"), {}
    for size in sizes:
        frame = taxi(size)
        log = ohrl.read_log(frame, problem)
        for name, job in jobs(frame, log, folder).items():
            result, taken = fastest(job, 1 if size > 10_000 else 3)
            assert not name.startswith("read") or len(result) >= 0.9 * size
            seconds.setdefault(name, {})[size] = f"{taken:.3f}"
    header("CPU seconds", *(f"{size:,} rows" for size in sizes))
    for name, taken in seconds.items():
        row(name, *(taken.get(size, "") for size in sizes))
    policy, one = ohrl.fit(log), frame.select(STATE)[:1]
    header("one state", "CPU milliseconds")
    row("`ohrl.act`", f"{1000 * fastest(lambda: ohrl.act(policy, one), 20)[1]:.2f}")
    state = one.row(0, named=True)
    row("`policy.act`", f"{1000 * fastest(lambda: policy.act(state), 20)[1]:.2f}")


def jobs(frame, log, folder):
    frame.write_parquet(folder / "log.parquet")
    frame.write_csv(folder / "log.csv")
    frame.write_ndjson(folder / "log.jsonl")
    (folder / "log.csv.gz").write_bytes(gzip.compress((folder / "log.csv").read_bytes(), 1))
    steps = frame.drop(NEXT).sample(fraction=1, shuffle=True, seed=0)
    sources = {"a Polars frame": frame, "a shuffled frame of steps": steps}
    sources |= {kind: folder / f"log.{kind}" for kind in ("parquet", "csv", "csv.gz", "jsonl")}
    if len(frame) <= 100_000:
        frame.write_excel(folder / "log.xlsx")
        sources["xlsx"] = folder / "log.xlsx"
    policy = ohrl.fit(log)
    return {
        **{f"read {k}": lambda s=s: ohrl.read_log(s, log.problem) for k, s in sources.items()},
        "`init`, parquet": lambda: ohrl.init(folder / "log.parquet"),
        "`check`, parquet": lambda: ohrl.check(folder / "log.parquet", log.problem),
        "`act`, a Polars frame": lambda: ohrl.act(policy, frame.select(STATE)),
    }


def as_text(frame):
    return frame.with_columns(pl.col("episode").hash().cast(pl.String))


def by_time(frame):
    """Each block of rows holds the next steps of the same episodes."""
    return frame.with_columns(
        episode=pl.int_range(pl.len()) % 100_000,
        time=pl.int_range(pl.len()) // 100_000 + pl.col("episode").first() // 100_000,
    )


def numbered(frame):
    """Five columns: a number for each state and action, and noise on the rewards."""
    number = pl.concat_str(STATE).hash()
    numbers = _polled().frame().select(number.unique().sort()).to_series()
    noise = np.random.default_rng(frame["episode"][0]).normal(size=len(frame))
    return frame.select(
        s=pl.lit(numbers).search_sorted(number).cast(pl.Int64),
        action=pl.col("action").rank("dense").cast(pl.Int64),
        reward=pl.col("reward") + noise,
        next_s=pl.lit(numbers).search_sorted(pl.concat_str(NEXT).hash()).cast(pl.Int64),
        terminated="terminated",
    )


def many_states(frame, skew=1):
    """The same five columns, for a walk among 100,000 states. A skew makes the first ones rare."""
    rng = np.random.default_rng(frame["episode"][0])
    state = (MANY * rng.random(len(frame)) ** skew).astype(np.int64)
    action = rng.integers(1, 7, size=len(frame))
    steps = {"s": state, "action": action, "reward": rng.normal(size=len(frame))}
    return pl.DataFrame(steps).with_columns(next_s=(state + action) % MANY, terminated=False)


CATEGORIES = {"state": dict.fromkeys(STATE, "category"), "actions": None}
NUMBERS = {"state": {"s": range(501)}, "actions": range(1, 7), "terminal": None}
NUMBERS |= dict.fromkeys(["define", "allow", "tasks"])
LAYOUTS = {
    COLLECTED: (lambda frame: frame, {}),
    "no episodes": (lambda frame: frame.drop("episode", "time", "probability"), {}),
    "labels not declared": (lambda frame: frame, CATEGORIES),
    "five numeric columns, noisy rewards": (numbered, NUMBERS),
    "100,000 states": (many_states, NUMBERS | {"state": {"s": range(MANY)}}),
    "100,000 states, not declared": (many_states, NUMBERS | {"state": {"s": "category"}}),
    "100,000 states, not declared, many of them rare": (
        lambda frame: many_states(frame, skew=0.3),
        NUMBERS | {"state": {"s": "category"}},
    ),
    "episode ids as text": (as_text, {}),
    "sorted by time, episodes interleaved": (by_time, {}),
}
"""For each, how the log's rows and the problem differ from Taxi's."""


def streaming(rows, layouts, commands=("fit without `out`",), suffix="parquet"):
    """For each layout and command: the CPU seconds of a group-by and of ohrl, and its peak MB."""
    with TemporaryDirectory() as folder:
        for name in layouts:
            layout, changes = LAYOUTS[name]
            write_long(path := Path(folder, f"long.{suffix}"), rows, layout)
            (counted, peer), _, _ = apart(group_by, path)
            for command in commands:
                (used, ours), _, memory = apart(run, command, path, changes)
                assert used == counted
                yield name, command, peer, ours, memory


def write_long(path, rows, layout):
    def blocks(*_):
        return (layout(taxi(BLOCK, seed)) for seed in range(rows // BLOCK))

    scan = register_io_source(blocks, schema=layout(taxi(1000)).schema)
    scan.sink_csv(path) if path.suffix == ".csv" else scan.sink_parquet(path)


def group_by(path):
    """The number of rows, and the seconds for counting them by cell and adding their rewards."""
    keys = pl.exclude("reward", "truncated", "episode", "time", "probability")
    scan = pl.scan_csv(path) if path.suffix == ".csv" else pl.scan_parquet(path)
    cells = scan.group_by(keys).agg(pl.len(), pl.sum("reward"))
    found, seconds = timed(cells.collect, engine="streaming")
    return found["len"].sum(), seconds


def run(command, path, changes):
    """The transitions that a command used, and its seconds with the default options."""
    logging.getLogger("ohrl").setLevel(logging.ERROR)
    problem, out = ohrl.load_problem("taxi").replace(**changes), path.parent / "out"
    _fit(ohrl.collect("taxi", 300, sampler="polled"), "taxi", None, learner="lspi")  # for imports
    return timed(COMMANDS[command], path, problem, out)


def _fit(log, problem, out, **options):
    return ohrl.fit(log, problem, out=out, overwrite=True, **options).logged.sum()


COMMANDS = {
    "fit without `out`": lambda log, problem, out: _fit(log, problem, None),
    "fit": _fit,
    "check": lambda log, problem, out: ohrl.check(log, problem).transitions,
    "evaluate": lambda log, problem, out: (
        ohrl.evaluate(out / "policy.npz", log, problem).transitions
    ),
}

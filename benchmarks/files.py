"""Reading a folder with a small file for each episode."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import ohrl
from benchmarks.timing import by_turns


def headline(quick):
    """The peer only parses the files, one by one."""
    problem, count = ohrl.load_problem("taxi").flat(), 100 if quick else 1_000
    episodes = ohrl.collect(problem, 200 * count, sampler="flat").frame().partition_by("episode")
    for name, kind in (("CSV", "csv"), ("Parquet", "parquet")):
        with TemporaryDirectory() as folder:
            paths = [Path(folder, f"{i}.{kind}") for i in range(count)]
            for path, episode in zip(paths, episodes, strict=False):
                getattr(episode, f"write_{kind}")(path)
            jobs = partial(ohrl.read_log, folder, problem), partial(parsed, paths, kind)
            ours, theirs = by_turns(jobs, 3)
        job = f"reading {count:,} {name} files of 200 rows"
        yield job, f"{ours:.1f} s", f"Polars alone, {theirs:.1f} s", f"{ours:.1f} s", "2 s"


def parsed(paths, kind):
    return pl.concat(list(map(getattr(pl, f"read_{kind}"), paths)))

"""Jobs give the same result on a real Dask cluster, also when a worker is killed midway."""

import json
import os
import signal
import socket
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

import ohrl
from benchmarks.linear import walk
from benchmarks.worlds import garnet
from ohrl import parallel
from ohrl.cli import main
from ohrl.learners.linear import sums
from ohrl.logs.summary import Wanted
from ohrl.problem.file import built_in

pytestmark = [pytest.mark.usefixtures("in_empty_folder"), pytest.mark.xdist_group("cluster")]


@pytest.fixture(scope="module")
def cluster():
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **local) as cluster:
        yield cluster


@pytest.fixture
def on_cluster(cluster, tmp_path):
    """Runs a job there. The first worker to finish a task is killed before it can say so."""
    marker = tmp_path / "killed"

    class Killer(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if (start, finish) == ("executing", "memory") and not marker.exists():
                marker.touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)

    def run(job, *arguments, **options):
        with Client(cluster, set_as_default=False) as client:
            client.wait_for_workers(2)  # one that is still restarting could miss the plugin
            client.register_plugin(Killer(), name="killer")
            result = job(*arguments, **options, scheduler=cluster.scheduler_address)
        assert marker.exists()
        return result

    return run


def command(words, scheduler=None):
    assert main([*words.split(), *(["--scheduler", scheduler] if scheduler else [])]) == 0


def test_fit_on_files_that_split_episodes(on_cluster):
    steps = (
        ohrl.collect("taxi", 3000, sampler="polled")
        .frame()
        .select(pl.exclude("^next_.*$", "terminated", "truncated"))
    )
    Path("logs").mkdir()
    for part in range(4):
        steps.gather_every(4, part).write_csv(f"logs/{part}.csv")
    Path("p.toml").write_text(built_in()["taxi"].read_text() + '[log]\nends = "cut"')
    command("fit logs --problem p.toml --no-report --out here")
    on_cluster(command, "fit logs --problem p.toml --no-report --out there")
    assert Path("there/policy.csv").read_text() == Path("here/policy.csv").read_text()


def test_workers_read_a_long_log_for_the_fit_and_its_verdict(on_cluster, monkeypatch):
    """This process may open no shard, and still gets what it would find alone."""
    world = garnet(size=6, actions=3)
    world.log(600, 0).frame().write_parquet("log.parquet")
    monkeypatch.setattr("ohrl.logs.stream.SHARD_ROWS", 3_000)
    monkeypatch.setattr("ohrl.workflows.fit.SAMPLE_ROWS", 4_000)
    monkeypatch.setattr("ohrl.workflows.evaluate.Wanted", partial(Wanted, 4_000))
    ohrl.fit("log.parquet", world.problem, out="here")
    alone = ohrl.evaluate("here/policy.npz", "log.parquet", world.problem)
    monkeypatch.setattr("ohrl.tables.shards.Shard.table", None)
    on_cluster(ohrl.fit, "log.parquet", world.problem, out="there")
    for name in ("policy.csv", "report.html"):
        assert Path("there", name).read_text() == Path("here", name).read_text()
    assert on_cluster(ohrl.evaluate, "here/policy.npz", "log.parquet", world.problem) == alone
    assert (alone.cross_fitted, alone.transitions) == (True, 15_000) and alone.sample


@pytest.mark.parametrize("shrink", [0, "auto"])
def test_linear_fit(on_cluster, monkeypatch, shrink):
    """The worker dies among the sums of shards."""
    monkeypatch.setattr(sums, "KEPT_BYTES", 10_000)
    monkeypatch.setattr(sums, "_BLOCK_ROWS", (20, 20))
    log = walk(600, {"kind": "polynomial", "degree": 2})
    here = ohrl.fit(log, shrink=shrink)
    there = on_cluster(ohrl.fit, log, shrink=shrink)
    assert here.fitted["lspi"] == there.fitted["lspi"] and here.values.weights.any()
    assert np.array_equal(here.values.weights, there.values.weights)


def test_collect_on_several_copies(on_cluster):
    log = ohrl.collect("taxi", 2000, sampler="rhp", copies=4)
    on_cluster(command, "collect taxi --samples 2000 --sampler rhp --copies 4 --out log.parquet")
    assert pl.read_parquet("log.parquet").equals(log.frame())


def test_compare(on_cluster):
    words = "compare taxi --methods hs-lspi --budgets 200 --seeds 3 --out"
    command(f"{words} here")
    on_cluster(command, f"{words} there")
    assert Path("there/runs.csv").read_text() == Path("here/runs.csv").read_text()


def test_reproduce(on_cluster, monkeypatch):
    monkeypatch.setattr("ohrl.research.studies.room._QUICK_TRIALS", 2)
    command("reproduce ralp-a --quick --jobs 1 --out here")
    on_cluster(command, "reproduce ralp-a --quick --out there")
    here, there = (json.loads(Path(out, "claims.json").read_text()) for out in ("here", "there"))
    assert here == there != []


def test_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(parallel, "_SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ohrl.InputError, match="no Dask scheduler answers"):
            ohrl.collect("taxi", 10, scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")

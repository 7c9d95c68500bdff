"""Measuring CPU time and memory, and printing what was measured."""

import multiprocessing
import re
import resource
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def timed(work, *arguments, **options):
    """The result of a call, and its CPU seconds over all threads."""
    start = time.process_time()
    return work(*arguments, **options), time.process_time() - start


def fastest(work, repeats=5):
    """The result of a call, and the least CPU seconds of several."""
    return min((timed(work) for _ in range(repeats)), key=lambda run: run[1])


def by_turns(jobs, repeats, seconds=lambda job: timed(job)[1]):
    """The least CPU seconds of each job. They run in turn, so other load falls on all alike."""
    turns = [list(map(seconds, jobs)) for _ in range(repeats)]
    return list(map(min, zip(*turns, strict=True)))


def command_seconds(*command):
    """The CPU seconds of a command, which must succeed."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def apart(work, *arguments):
    """A module-level function's result, CPU seconds and peak megabytes, in a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_measured, work, arguments).result()


def _measured(work, arguments):
    return *timed(work, *arguments), peak_megabytes()


def peak_megabytes():
    """The most memory that this process has held. `getrusage` would count its parent's too."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def header(*columns):
    """Start a Markdown table."""
    print()
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    """Print a row of it at once."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)

"""Each command from start to finish, on a small input, a large one and one ten times larger."""

import contextlib
import io
import os
import shlex
import tempfile
from pathlib import Path
from unittest.mock import patch

from benchmarks.timing import apart, header, row

COMMANDS = [
    "init accounts.csv",
    "check accounts.csv --problem accounts.toml",
    "fit accounts.csv --problem accounts.toml --out out --no-report",
    "fit labels.csv --problem labels.toml --out labels --no-report",
    "simplify out/policy.npz accounts.csv --problem accounts.toml",
    "act out/policy.npz accounts.csv --all",
    "solve model.csv --gamma 0.99",
    "solve model.csv --horizon 50",
    "solve model.npz --gamma 0.99",
]
READINGS = [
    *((f"accounts.{kind}", "accounts.toml") for kind in ("csv", "jsonl", "json", "xlsx")),
    ("accounts.csv", "shifted.toml"),
    ("stages.csv", "stages.toml"),
]
COMPILING = {"the booster": COMMANDS[2], "the solver's sweeps": "solve large.csv --gamma 0.99"}


def command(folder, line):
    """In a fresh process, so that its imports count. Its output is thrown away."""
    from ohrl.cli import main

    with (
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="utf-8")),
        contextlib.redirect_stderr(said := io.StringIO()),
    ):
        assert main(shlex.split(line)) == 0, said.getvalue()


def reading(folder, file, problem):
    import ohrl

    ohrl.read_log(folder / file, folder / problem)


def compiling(folder):
    """What the first run after installing takes beyond a later one."""
    from benchmarks import shapes

    header("compiling", "CPU s")
    shapes.table(shapes.slippery_grid(22_500)).write_csv(folder / "large.csv")
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(folder / "compiled")):
        for name, line in COMPILING.items():
            first, later = (apart(command, folder, line)[1] for _ in range(2))
            row(name, f"{first - later:.1f}")


def main(quick=False):
    from benchmarks.command_inputs import write_inputs

    sizes = [2_000, 20_000, 200_000][: 1 if quick else None]
    jobs = {line: (command, line) for line in COMMANDS}
    jobs |= {f"read_log{names}": (reading, *names) for names in READINGS}
    with tempfile.TemporaryDirectory() as root:
        folders = [Path(root, str(size)) for size in sizes]
        for folder, size in zip(folders, sizes, strict=True):
            folder.mkdir()
            write_inputs(folder, size)
        compiling(folders[0])
        header("CPU seconds (peak MB)", *(f"{size:,}" for size in sizes))
        for name, (job, *arguments) in jobs.items():
            runs = [apart(job, folder, *arguments) for folder in folders]
            row(f"`{name}`", *(f"{seconds:.1f} ({peak:,.0f})" for _, seconds, peak in runs))

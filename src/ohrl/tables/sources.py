"""Finding the tables in what the user gives: files, folders, workbooks and objects in memory."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias
from zipfile import BadZipFile, ZipFile

from ohrl.errors import InputError, at, listed, notes
from ohrl.tables.formats import WorkbookSheet, contents, read_sheet
from ohrl.tables.formats import is_path as is_path
from ohrl.tables.frames import is_records
from ohrl.tables.sheets import count_names, name_key
from ohrl.tables.workbook import Workbook

Source: TypeAlias = Any
"""A path, a Polars or pandas frame, a mapping of names to arrays, or a structured array."""

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".tab", ".parquet", ".pq", ".arrow", ".feather", ".jsonl", ".ndjson",
            ".npz", *_WORKBOOKS)  # fmt: skip
"""The files that are read from a folder, compressed or not."""
_PERHAPS_TABLES = (".txt", ".dat", ".json")
"""The files that are read from a folder if they have the expected columns, or it has no others."""


def sources(source: Source, quiet: bool = False, expected: Collection[str] = ()) -> list[Source]:
    """Return the single tables in a source.

    A folder stands for its tables, sorted by name, and a workbook for each of its sheets that has
    the expected columns. Unless `quiet`, a note lists what is left out.
    """
    source = list(source) if isinstance(source, Iterator) else source
    several = isinstance(source, list | tuple) and not is_records(source)
    parts = [
        part
        for entry in (source if several else [source])
        for part in (_files(Path(entry), quiet, expected) if is_path(entry) else [entry])
    ]
    if not parts:
        raise InputError("no log was given")
    seen: set[Path] = set()
    for path in filter(is_path, parts):
        if (resolved := path.resolve()) in seen:
            raise InputError(f"{path} is given twice; its rows would count double")
        seen.add(resolved)
    return [table for part in parts for table in _sheets(part, quiet, expected)]


def _sheets(part: Source, quiet: bool, expected: Collection[str]) -> list[Source]:
    """Split a workbook into its sheets with the expected columns, if there are several.

    Unless `quiet`, warn of the sheets left out. Any other source is returned as it is.
    """
    if not (expected and is_path(part) and part.suffix.lower() in _WORKBOOKS):
        return [part]
    with at(part):
        book = Workbook(contents(part))
        names, others = book.sheets_with(expected) if len(book.names) > 1 else ([], [])
    if len(names) > 1 and others and not quiet:
        notes.warning(f"{part}: left out {'; '.join(others)}")
    return [WorkbookSheet(part, name) for name in names] if len(names) > 1 else [part]


def _files(path: Path, quiet: bool, expected: Collection[str]) -> list[Path]:
    if not path.is_dir() or minari_folder(path):
        return [path]
    shown = [
        file
        for file in sorted(path.rglob("*"), key=_natural)
        if not any(part.startswith((".", "~$", "_")) for part in file.relative_to(path).parts)
        and not file.is_dir()
    ]
    written = {file for policy in filter(_is_policy, shown) for file in _written_with(policy)}
    shown = [file for file in shown if file not in written]
    sure = {file for file in shown if _suffix(file) in SUFFIXES}
    found = {
        file: None
        for file in shown
        if file in sure
        or (_suffix(file) in _PERHAPS_TABLES and _is_table(file, expected, not sure))
    }
    if not found and written:
        raise InputError(f"{path}: the folder holds a policy, but no log")
    if not found:
        raise InputError(f"{path}: the folder has no file that ends in {', '.join(SUFFIXES)}")
    others = [f.name for f in shown if f not in found and f.suffix.lower() not in (".md", ".toml")]
    if others and not quiet:
        notes.warning(f"{path}: left out {listed(others)}; give a file by name to have it read")
    return list(found)


def _suffix(file: Path) -> str:
    return Path(re.sub(r"\.(gz|bz2|xz|zip)$", "", file.name.lower())).suffix


def _is_table(file: Path, expected: Collection[str], alone: bool) -> bool:
    """Whether a file has rows under three expected names or, if it is `alone`, any three."""
    with suppress(InputError):
        frame = read_sheet(file, expected).frame
        named = count_names(frame.columns, set(map(name_key, expected)))
        return len(frame) > 1 and (named >= 3 or (alone and frame.width >= 3))
    return False


def _is_policy(file: Path) -> bool:
    if file.suffix != ".npz":
        return False
    try:
        with ZipFile(file) as archive:
            return {"header.npy", "checksum.npy"} <= set(archive.namelist())
    except (BadZipFile, OSError):  # reading it will say what is wrong
        return False


def _written_with(policy: Path) -> list[Path]:
    """Return a policy's file, and the report, rule and table that ohrl wrote beside it."""
    files = [policy, policy.with_name("report.html"), policy.with_name("policy.sql")]
    table = policy.with_name("policy.csv")
    with suppress(OSError), table.open("rb") as file:
        files += [table] * (b"basis" in file.readline())
    return files


def _natural(path: Path) -> list[str]:
    """A key under which `part-2` comes before `part-10`."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in path.parts]


def names_of(parts: Sequence[Source]) -> list[str]:
    """What messages call each of several tables."""
    unnamed = [f"table {i + 1}" for i in range(len(parts))] if len(parts) > 1 else ["the table"]
    return [
        str(part) if is_path(part) or isinstance(part, WorkbookSheet) else name
        for part, name in zip(parts, unnamed, strict=True)
    ]


def minari_folder(path: Path) -> Path | None:
    """The folder with the data, if this is a Minari dataset."""
    for folder in (path / "data", path):
        stored = (folder / "main_data.hdf5").is_file() or (folder / "0" / "metadata.json").is_file()
        if stored and (folder / "metadata.json").is_file():
            return folder
    return None

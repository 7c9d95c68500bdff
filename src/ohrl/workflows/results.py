"""The folder of a policy: its file, and the tables and the report that belong to that file.

A file is replaced unasked only if it is as ohrl wrote it. `policy.npz` records a hash of each table
written with it, and a report carries its own. The tables of `compare` and `reproduce`, which have
no policy, have their hashes in a hidden file.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ohrl.errors import InputError
from ohrl.files import exclusive, write_whole, writing
from ohrl.pages.page import is_unedited_page
from ohrl.policy.file import damage_reported
from ohrl.policy.policy import Policy, load_policy
from ohrl.policy.short_rule import ShortRule
from ohrl.tables.write import table_bytes

_FILE, _REPORT, _TABLES = "policy.npz", "report.html", ("policy.csv", "policy.sql")
_RECORD = ".written.json"


def claimed(folder: Path | None, report: bool, overwrite: bool) -> AbstractContextManager[None]:
    """Lock the folder, unless writing a policy there would lose a file or an edit of the user's."""
    if folder is None:
        return nullcontext()
    if not overwrite:
        require_no_edits(folder, [_FILE, *_TABLES, *[_REPORT] * report])
    return exclusive(folder / _FILE, [*_TABLES, _REPORT])


def require_no_edits(folder: Path, names: Iterable[str]) -> None:
    """Raise if one of these files is there, and is not as ohrl wrote it."""
    for path in filter(_is_users, (folder / name for name in names)):
        raise _edited(path)


def _edited(path: Path) -> InputError:
    samples = ", which on `run` also discards the samples" * path.with_name("log.parquet").exists()
    return InputError(
        f"{path} was edited, or ohrl did not write it; move it, write elsewhere, "
        f"or pass --overwrite{samples}"
    )


def write_policy(policy: Policy, folder: Path, rule: ShortRule | None = None) -> None:
    """Write the policy's file and table, and its rule if given. No earlier policy's files stay."""
    tables = {"policy.csv": table_bytes(policy.table(), "policy.csv")}
    tables |= {} if rule is None else {"policy.sql": f"{rule}\n".encode()}
    hashes = {name: _hash(contents) for name, contents in tables.items()}
    file = replace(policy, fitted={**policy.fitted, "tables": hashes}).to_bytes()
    stale = [*_TABLES, *[_REPORT] * (not _is_users(folder / _REPORT))]
    files = {folder / name: contents for name, contents in {_FILE: file, **tables}.items()}
    write_whole(files, removing=[folder / name for name in stale])


def require_no_edited_tables(folder: Path, names: Iterable[str]) -> None:
    """Raise if the report or one of these files is there, and is not as `write_tables` left it.

    Release 0.1.0 kept no hashes, so there an unedited report vouches for the tables.
    """
    require_no_edits(folder, [_REPORT])
    if not (recorded := _recorded(folder)) and (folder / _REPORT).is_file():
        return
    for name in names:
        if (contents := _contents(folder / name)) and _hash(contents) != recorded.get(name):
            raise _edited(folder / name)


def write_tables(folder: Path, files: Mapping[str, bytes], overwrite: bool) -> None:
    """Write a report and its tables, unless one was edited in the meantime."""
    if not overwrite:
        require_no_edited_tables(folder, files)
    hashes = _recorded(folder) | {name: _hash(contents) for name, contents in files.items()}
    files = {_RECORD: json.dumps(hashes).encode(), **files}
    write_whole({folder / name: contents for name, contents in files.items()})


def _recorded(folder: Path) -> dict[str, str]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(_contents(folder / _RECORD)))
    return {}


def _contents(path: Path) -> bytes:
    """A file's bytes; none if there is no such file."""
    if not path.is_file():
        return b""
    with writing(path):
        return path.read_bytes()


def _is_users(path: Path) -> bool:
    """Whether there is a file here, and it is not as ohrl wrote it."""
    if not (contents := _contents(path)):
        return False
    if path.name == _FILE:
        return b"header.npy" not in contents
    if path.name == _REPORT:
        return not is_unedited_page(contents)
    return not is_as_written(path)


def is_as_written(table: Path) -> bool:
    """Whether this is the table or the rule that was written with the policy file beside it."""
    return _hash(table.read_bytes()) == _table_hashes(table.with_name(_FILE)).get(table.name)


def _table_hashes(file: Path) -> Mapping[str, str]:
    """The hashes that a policy file records; if it has none, that of the table it would give."""
    with suppress(InputError), damage_reported(file), np.load(file) as members:
        header = json.loads(members["header"].tobytes())
        recorded: dict[str, str] = header.get("fitted", {}).get("tables", {})
        table = "policy.csv"
        return recorded or {table: _hash(table_bytes(load_policy(file).table(), table))}
    return {}


def _hash(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:16]

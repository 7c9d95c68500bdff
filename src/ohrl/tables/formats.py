"""Getting the cells out of one file or object. A file's content tells its format."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from zipfile import BadZipFile, ZipFile

import numpy as np
import polars as pl

from ohrl.errors import InputError
from ohrl.files import decode
from ohrl.tables.cells import PADDING
from ohrl.tables.delimited import read_delimited
from ohrl.tables.frames import as_frame, flat
from ohrl.tables.sheets import Sheet, name_key
from ohrl.tables.workbook import Workbook

_DECOMPRESS = {b"\x1f\x8b": gzip.decompress, b"BZh91": bz2.decompress, b"\xfd7zXZ": lzma.decompress}
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
_FORMATS = "CSV, TSV, Parquet, Arrow, JSON or a workbook"


@dataclass(frozen=True)
class WorkbookSheet:
    """One sheet of a workbook, as a table of its own."""

    path: Path
    name: str

    def __str__(self) -> str:
        return f"{self.path}, sheet {self.name!r}"


def is_path(source: Any) -> bool:
    """Whether a source names a file or a folder."""
    return isinstance(source, str | os.PathLike)


def read_sheet(source: Any, expected: Collection[str]) -> Sheet:
    """Return the cells of any source. The expected column names help to find the header."""
    if isinstance(source, WorkbookSheet):
        return Workbook(contents(source.path)).read(expected, source.name)
    if not is_path(source):
        return _numbered(as_frame(source))
    sheet = _read_file(path := Path(source), expected)
    return replace(sheet, frame=with_folder_keys(sheet.frame, path, expected, len(sheet.rows)))


def _read_file(path: Path, expected: Collection[str]) -> Sheet:
    data = contents(path)
    if _starts_as_parquet(data, path):
        with reporting_damage("Parquet"):
            return _numbered(pl.read_parquet(data))
    if data.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        with reporting_damage("Arrow"):
            return _numbered((pl.read_ipc if data[0] < 255 else pl.read_ipc_stream)(data))
    if ".npz" in path.name.lower() or data.startswith(b"\x93NUMPY"):
        return _numbered(as_frame(read_arrays(path)))
    if data.startswith((_ZIP, _OLD_EXCEL)):
        return Workbook(data).read(expected)
    text = as_text(data)
    if re.match(r'\s*(\[\s*)?\{\s*["}]|\s*\[\s*\]\s*$', text):
        return _json(text)
    return read_delimited(text, expected)


def contents(path: Path) -> bytes:
    """Return a file's bytes, decompressed. A zip archive of one file stands for that file."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}") from error
    try:
        if data.startswith(_ZIP) and path.suffix.lower() == ".zip":
            return _only_member(data)
        return next((un(data) for mark, un in _DECOMPRESS.items() if data.startswith(mark)), data)
    except (EOFError, OSError, ValueError, zlib.error, lzma.LZMAError, BadZipFile) as error:
        if isinstance(error, InputError):
            raise
        raise InputError("the compressed file is damaged or cut off; copy it again") from error


def _only_member(data: bytes) -> bytes:
    with ZipFile(io.BytesIO(data)) as archive:
        files = [f for f in archive.infolist() if not (f.is_dir() or "__MACOSX" in f.filename)]
        if len(files) != 1 or files[0].flag_bits & 1:
            raise InputError("the archive holds several files, or has a password; unpack it")
        return archive.read(files[0])


def with_folder_keys(
    frame: pl.DataFrame, path: Path, expected: Collection[str], rows: int
) -> pl.DataFrame:
    """Add the expected columns that only a file's folders hold, as `site=A/` holds `site`."""
    if "=" not in path.absolute().parent.name:
        return frame
    wanted = set(map(name_key, expected)) - set(map(name_key, frame.columns))
    for folder in takewhile(lambda folder: "=" in folder.name, path.absolute().parents):
        key, value = map(unquote, folder.name.split("=", 1))
        if name_key(key) in wanted:
            cell = None if value == "__HIVE_DEFAULT_PARTITION__" else value
            frame = pl.DataFrame(
                [*frame, pl.Series(key, [cell], pl.String).new_from_index(0, rows)]
            )
            wanted.remove(name_key(key))
    return frame


def as_text(data: bytes) -> str:
    """Return the text in a file's bytes, with plain line ends."""
    text = decode(data) if data.removeprefix(BOM_UTF8) else ""
    if re.search(r"[\0-\x08]", text[: text.find("\n")].strip("\0")):
        raise InputError(f"this is not {_FORMATS}, or it is damaged; save it as CSV in UTF-8")
    if not text.strip(PADDING):
        raise InputError("the file is empty")
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    return re.sub(r"(?m)^```\w*$", "", text) if text.startswith("```") else text


def is_parquet(path: Path) -> bool:
    """Whether this is a Parquet file that can be read in parts."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return _starts_as_parquet(file.read(4096), path)


def _starts_as_parquet(data: bytes, path: Path) -> bool:
    return data.startswith(b"PAR1") and (b"\0" in data[:4096] or ".parquet" in path.name.lower())


@contextmanager
def reporting_damage(format_name: str) -> Iterator[None]:
    """A context that turns Polars' failure to read a binary file into an `InputError`."""
    try:
        yield
    except _POLARS_ERRORS as error:
        raise InputError(f"the {format_name} file is damaged or cut off; write it again") from error


def read_arrays(path: Path) -> Any:
    """Return the array in a NumPy file, or the arrays of an archive by name."""
    data = contents(path)
    try:
        arrays = np.load(io.BytesIO(data), allow_pickle=False)
        return arrays if isinstance(arrays, np.ndarray) else dict(arrays)
    except (BadZipFile, EOFError, TypeError, ValueError, zlib.error) as error:
        raise InputError("this does not hold plain NumPy arrays, or it is damaged") from error


def _json(text: str) -> Sheet:
    """Read one JSON document, or one object on each line."""
    first, _, rest = text.lstrip().partition("\n")
    if not (rest.strip(PADDING) and first.strip().endswith("}") and first.startswith("{")):
        try:
            return _numbered(as_frame(_json_table(json.loads(text.strip(PADDING)))))
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"the JSON is damaged or cut off: {error}") from error
    lines = pl.Series([text]).str.split("\n").explode(empty_as_null=False).str.strip_chars(PADDING)
    rows = (lines != "").arg_true().to_numpy().astype(np.int64) + 1
    lines = lines.filter(lines != "")
    with suppress(*_POLARS_ERRORS):  # Python's reader takes NaN too, and names the row that fails
        data = lines.str.join("\n").item().encode()
        return Sheet(flat(pl.read_ndjson(data, infer_schema_length=None)), rows)
    return Sheet(flat(as_frame(list(map(_json_object, lines, rows)))), rows)


def _json_object(line: str, row: int) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(line), dict):
            return found
    raise InputError(f"row {row} is not one whole JSON object; JSON Lines has one on each line")


def _json_table(document: Any) -> Any:
    """Return the rows or columns in a document, laid out as APIs and pandas' `to_json` do."""
    if not isinstance(document, dict):
        return document
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        with suppress(TypeError, ValueError):
            return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    values = list(document.values())
    rows = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(rows) == 1 and sum(isinstance(value, list) for value in values) == 1:
        return rows[0]
    if values and all(isinstance(value, dict) for value in values):
        if all(map(str.isdigit, document)):
            return values
        return [{name: cells.get(row) for name, cells in document.items()} for row in values[0]]
    return document if all(isinstance(value, list) for value in values) else [document]


def _numbered(frame: pl.DataFrame) -> Sheet:
    return Sheet(flat(frame), range(1, len(frame) + 1))

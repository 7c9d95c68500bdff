"""Parts of a log that are small enough to read at once, wherever its files can be opened.

A Parquet file, a Polars frame and a file of plain delimited text are cut into ranges of rows. Any
other table is one shard.
"""

import gzip
import re
import shutil
import zlib
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from ohrl.errors import InputError, at
from ohrl.files import writing
from ohrl.tables.delimited import read_delimited
from ohrl.tables.formats import (
    as_text,
    is_parquet,
    is_path,
    read_sheet,
    reporting_damage,
    with_folder_keys,
)
from ohrl.tables.frames import flat
from ohrl.tables.sheets import Sheet, name_key
from ohrl.tables.sources import Source
from ohrl.tables.table import Table, read_table

_ROW_BYTES = 30
"""A low guess at the length of a row of text."""
LEAD_BYTES = 1 << 18
"""So much of a text file shows its separator and its header."""
_BLANK_LINES = 2
_MOST_BYTES = 1 << 25
_MOST_GZIP_BYTES, _GZIP_RATIO = 1 << 23, 4
_NOT_DELIMITED = re.compile(rb"(\xef\xbb\xbf)?\s*([\[{]|```)|\x1f\x8b|BZh")
_BESIDE_QUOTES = np.frombuffer(b',;\t|\r\n"', dtype=np.uint8)


class Miscut(Exception):
    """The parser finds other rows in a shard of the named file than were counted to cut it."""


@dataclass(frozen=True)
class _Lines:
    """Where a shard's rows stand in a text file."""

    span: range
    """Their bytes."""
    lead: tuple[int, int]
    """The bytes and the rows of the file's top, which is read above every shard."""
    last: bool


@dataclass(frozen=True)
class Shard:
    """Some rows of the log's table number `file`."""

    source: Source
    name: str
    file: int
    rows: range | None = None
    """The rows' positions; None for a whole table that cannot be cut."""
    lines: _Lines | None = None

    @property
    def size(self) -> int:
        """The number of rows, or a guess at it."""
        if self.rows is not None:
            return len(self.rows)
        return _bytes(self.source) * (_GZIP_RATIO if _is_gzip(self.source) else 1) // _ROW_BYTES

    def top(self, rows: int) -> "Shard":
        """A shard of about so many of the table's first rows, if they can be read by themselves."""
        if self.lines:
            return replace(self, rows=range(0), lines=replace(self.lines, span=range(0)))
        return self if self.rows is None else replace(self, rows=range(rows))

    def table(
        self,
        expected: Collection[str],
        only: Collection[str] | None = None,
        coded: Collection[str] = (),
    ) -> Table:
        """The cells. Of a Parquet file, just the columns named in `only` are read.

        Text in the `coded` columns is read as Parquet stores it: as codes, which is far quicker.
        """
        with at(self.name):
            if self.rows is None:
                return Table(self.name, read_sheet(self.source, expected), frozenset(expected))
            if self.lines:
                sheet = _read_lines(self.source, self.lines, self.rows.start, expected)
                if len(self.rows) and not _fits(sheet, self.rows, self.lines.last):
                    raise Miscut(self.name)
            else:
                with _scanned(self.source) as scan:
                    scan = scan.slice(self.rows.start * is_path(self.source), len(self.rows))
                    if only is not None:
                        scan = scan.select(_wanted(scan.collect_schema(), only, coded))
                    frame = flat(scan.collect())
                size = len(frame) if frame.width else len(self.rows)
                sheet = Sheet(frame, range(self.rows.start + 1, self.rows.start + size + 1))
        if is_path(self.source):
            frame = with_folder_keys(sheet.frame, self.source, expected, len(sheet.rows))
            sheet = replace(sheet, frame=frame)
        return Table(self.name, sheet, frozenset(expected))


def shards(source: Source, name: str, file: int, size: int) -> list[Shard]:
    """Split one table into shards of about `size` rows."""
    source = Path(source).absolute() if is_path(source) else source
    if not (isinstance(source, pl.DataFrame) or (is_path(source) and is_parquet(source))):
        return _text_shards(Shard(source, name, file), size)
    with at(name), _scanned(source) as scan:
        rows = range(scan.select(pl.len()).collect().item() if is_path(source) else len(source))
    return [
        Shard(source if is_path(source) else source[i : i + size], name, file, rows[i : i + size])
        for i in range(0, len(rows) or 1, size)
    ]


def unpacked(source: Source, stack: ExitStack) -> Source:
    """A long gzip file as a plain one, which can be cut, until `stack` closes; else the source."""
    if not _is_gzip(source) or _bytes(source) <= _MOST_GZIP_BYTES:
        return source
    folder = Path(stack.enter_context(TemporaryDirectory(prefix="ohrl-")))
    keys = [name for name in source.absolute().parent.parts if "=" in name]
    with writing(plain := folder.joinpath(*keys, source.stem)):
        try:
            with gzip.open(source) as packed, plain.open("wb") as file:
                shutil.copyfileobj(packed, file, LEAD_BYTES)
        except (EOFError, gzip.BadGzipFile, zlib.error):  # reading it will say what is wrong
            return source
    return plain


def _bytes(source: Source) -> int:
    return source.stat().st_size if is_path(source) and source.is_file() else 0


def _is_gzip(source: Source) -> bool:
    return is_path(source) and source.suffix.lower() == ".gz"


def first_rows(source: Source, expected: Collection[str], size: int) -> Table:
    """Read a table; of a Parquet file, only the first `size` rows."""
    if is_path(source) and is_parquet(Path(source)):
        return shards(source, str(source), 0, size)[0].table(expected)
    return read_table(source, expected)


@contextmanager
def _scanned(source: Path | pl.DataFrame) -> Iterator[pl.LazyFrame]:
    if isinstance(source, pl.DataFrame):
        yield source.lazy()
        return
    with reporting_damage("Parquet"):
        status = source.stat()
        yield _scan(source, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=2)
def _scan(path: Path, version: tuple[int, ...]) -> pl.LazyFrame:
    """Return a scan of the file, cached so that its footer is parsed once for each `version`."""
    scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    scan.collect_schema()
    return scan


def _wanted(schema: pl.Schema, names: Collection[str], coded: Collection[str]) -> list[pl.Expr]:
    """The columns with these names, however they are spelled; `mask` stands for all the masks."""
    keys, labels = set(map(name_key, names)), set(map(name_key, coded))
    masks = ("mask", "nextmask") if "mask" in keys else ()
    return [
        pl.nth(j).cast(pl.Categorical(pl.Categories.random()))
        if dtype == pl.String and name_key(name) in labels
        else pl.nth(j)
        for j, (name, dtype) in enumerate(schema.items())
        if name_key(name) in keys or name_key(name).startswith(masks) or dtype.is_nested()
    ]


def _text_shards(whole: Shard, size: int) -> list[Shard]:
    """The table in ranges of rows, if it is a long file of delimited text; otherwise as it is."""
    if _bytes(whole.source) < 4 * LEAD_BYTES:
        return [whole]
    try:
        with whole.source.open("rb") as file:
            top = file.read(LEAD_BYTES)
            lead = _whole_rows(top)
            if b"\0" in top or _NOT_DELIMITED.match(top) or not lead[1]:
                return [whole]
            cuts, step = [(0, 0)], max(min(size * lead[0] // lead[1], _MOST_BYTES), LEAD_BYTES)
            while file.seek(cuts[-1][0]) >= 0 and len(block := file.read(step)) == step:
                length, rows = _whole_rows(block)
                if not rows:
                    return [whole]
                cuts.append((cuts[-1][0] + length, cuts[-1][1] + rows))
    except OSError:  # reading it will say what is wrong
        return [whole]
    if not (rows := _whole_rows(block + b"\n")[1]):
        return [whole]
    last = cuts[-1][0] + len(block), cuts[-1][1] + rows
    cuts = [*(cuts[:-1] or cuts), last]  # the last rows stay with others, so that a footer shows
    return [
        replace(whole, rows=range(a[1], b[1]), lines=_Lines(range(a[0], b[0]), lead, b == last))
        for a, b in pairwise(cuts)
    ]


def _whole_rows(block: bytes) -> tuple[int, int]:
    """The bytes and the number of the whole rows in a block that starts with one.

    None are given if only a parser can tell them: a line may end in a bare CR, or a quotation mark
    stand elsewhere than at the edge of a cell.
    """
    block = block[: block.rfind(b"\n") + 1]
    codes = np.frombuffer(block, dtype=np.uint8)
    if b"\r" in block and block.count(b"\r") != block.count(b"\r\n"):
        return 0, 0
    if b'"' not in block:
        return len(block), int(np.count_nonzero(codes == ord("\n")))
    quotes, ends = (np.flatnonzero(codes == ord(mark)) for mark in '"\n')
    opening = quotes[::2][quotes[::2] != len(BOM_UTF8) * block.startswith(BOM_UTF8)]
    if not np.isin(codes[np.append(opening - 1, quotes[1::2] + 1)], _BESIDE_QUOTES).all():
        return 0, 0
    ends = ends[np.searchsorted(quotes, ends) % 2 == 0]  # those within quotes end no row
    return int(ends.max(initial=-1)) + 1, len(ends)


def _fits(sheet: Sheet, counted: range, last: bool) -> bool:
    """Whether the parser's rows end where the count does, or with a blank line or so before."""
    end = sheet.rows[-1] if len(sheet.rows) else counted.start
    return bool(end <= counted.stop and (last or end >= counted.stop - _BLANK_LINES))


def _read_lines(path: Path, lines: _Lines, before: int, expected: Collection[str]) -> Sheet:
    """The rows in a span of a text file, which has so many rows `before` it.

    They are read below the file's top, so that all shards find the same header.
    """
    (lead_bytes, lead_rows), start = lines.lead, max(lines.span.start, lines.lead[0])
    try:
        with path.open("rb") as file:
            data = file.read(lead_bytes)
            file.seek(start)
            data += file.read(max(lines.span.stop - start, 0))
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}") from error
    if not before:
        return read_delimited(as_text(data), expected)

    def renumbered(text: str) -> str:
        def number(row: re.Match[str]) -> str:
            return str(int(row[0]) + (before - lead_rows) * (int(row[0]) > lead_rows))

        return re.sub(r"(?<=row )\d+", number, text)

    try:
        sheet = read_delimited(as_text(data), expected)
    except InputError as error:
        raise InputError(renumbered(str(error))) from None
    rows = np.asarray(sheet.rows)
    own = int(np.searchsorted(rows, lead_rows, "right"))
    skipped = tuple(map(renumbered, sheet.skipped))
    return replace(
        sheet, frame=sheet.frame.slice(own), rows=rows[own:] + before - lead_rows, skipped=skipped
    )

"""Turning objects in memory into a Polars frame: other frames, arrays, lists and dicts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from ohrl.errors import InputError
from ohrl.tables.sheets import unique_names

_LISTS = (list, tuple, np.ndarray)
_NUMBERS = (int, float, np.number, np.bool_)


def as_frame(source: Any) -> pl.DataFrame:
    """Return the table in a data frame, a mapping of columns, a list of rows or an array."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.clone() if isinstance(source, pl.DataFrame) else source.collect()
    if isinstance(source, Mapping) and source and all(map(_is_scalar, source.values())):
        source = [source]
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {name: source[name] for name in source.dtype.names}
    elif isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        names = dict.fromkeys(name for row in source for name in row)
        source = {name: [row.get(name) for row in source] for name in names}
    elif hasattr(source, "iloc") and hasattr(source, "columns"):
        return pl.DataFrame(_pandas_columns(source))
    elif hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):
        return pl.DataFrame(source)
    if not isinstance(source, Mapping):
        raise InputError(
            f"cannot read a table from a {type(source).__name__}; "
            "give a path, a data frame, or a dict that maps column names to arrays"
        )
    columns = [_series(str(name), values) for name, values in source.items()]
    if len(lengths := {len(column): column.name for column in columns}) > 1:
        sizes = ", ".join(f"{name!r} has {length:,}" for length, name in lengths.items())
        raise InputError(f"the columns differ in length: {sizes}")
    return pl.DataFrame(columns)


def is_records(items: Sequence[object]) -> bool:
    """Whether a list is one table, with a dict for each row, and not a list of tables."""
    first = items[0] if items else None
    return isinstance(first, Mapping) and any(map(_is_scalar, first.values()))


def flat(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the frame with a column `outer.inner` for each field of a nested object."""
    while nested := [c for c in frame if c.dtype == pl.Struct or isinstance(c.dtype, pl.Extension)]:
        columns = dict.fromkeys(column.name for column in nested)
        parts = [part for c in frame for part in (_unpacked(c) if c.name in columns else [c])]
        frame = pl.DataFrame(dict(zip(unique_names([c.name for c in parts]), parts, strict=True)))
    return frame


def _unpacked(column: pl.Series) -> list[pl.Series]:
    """Return a struct's fields, or the plain values of one of Arrow's extension types."""
    if not isinstance(column.dtype, pl.Extension):
        return [field.alias(f"{column.name}.{field.name}") for field in column.struct.unnest()]
    values = column.ext.storage()
    if column.dtype.ext_name() == "pandas.interval":
        closed = column.dtype.ext_metadata() or ""
        opening = "[" if "left" in closed or "both" in closed else "("
        closing = "]" if "right" in closed or "both" in closed else ")"
        left, right = values.struct.unnest().cast(pl.String)
        values = opening + left + ", " + right + closing
    return [values.alias(column.name)]


def _is_scalar(value: object) -> bool:
    return value is None or np.isscalar(value)


def _pandas_columns(frame: Any) -> list[pl.Series]:
    """Convert column by column, since Polars would need pyarrow. A named index is a column."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    columns = []
    for name, (_, column) in zip(unique_names([*map(str, frame)]), frame.items(), strict=True):
        zone = getattr(column.dtype, "tz", None)
        column = column.dt.tz_convert(None) if zone else column
        native = isinstance(column.dtype, np.dtype) and column.dtype != object
        columns.append(_series(name, column.to_numpy() if native else _pandas_objects(column)))
        if zone:
            with suppress(pl.exceptions.PolarsError):  # a zone without a name stays UTC
                columns[-1] = columns[-1].dt.convert_time_zone(str(zone))
    return columns


def _pandas_objects(column: Any) -> Any:
    """Return the cells with None for pandas' missing values. Text without any needs no search."""
    if (cells := np.asarray(column, dtype=object).tolist()) and type(cells[0]) is str:
        with suppress(TypeError):
            return pl.Series(cells)
    return column.astype(object).to_numpy(na_value=None)


def _series(name: str, values: Any) -> pl.Series:
    if not hasattr(values, "__len__") or isinstance(values, str) or getattr(values, "ndim", 1) == 0:
        raise InputError(f"the column {name!r} is a single value; give an array or a list")
    if isinstance(values, pl.Series):
        return values.alias(name)
    if hasattr(values, "to_frame"):
        return _pandas_columns(values.to_frame().reset_index(drop=True))[0].alias(name)
    if isinstance(values, Mapping):
        fields = as_frame(values)
        return fields.to_struct(name)
    if hasattr(values, "__array__"):
        values = _plain_array(np.asanyarray(values))
    if isinstance(values, np.ndarray):
        return pl.Series(name, values)
    return _from_objects(values if isinstance(values, list) else list(values)).alias(name)


def _plain_array(values: Any) -> Any:
    """Return the array in a form that Polars takes: a native array, or a list of objects."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.dtype.kind in "OTc" or np.ma.is_masked(values):
        return values.tolist()
    if values.dtype.kind in "Mm":
        return values.astype(f"{values.dtype.kind}8[ns]")
    if values.dtype.kind == "S":
        return np.strings.decode(values, "utf-8", "replace")
    return np.asarray(values, dtype=values.dtype.newbyteorder("="))


def _from_objects(values: list[Any]) -> pl.Series:
    """Return a column in a type that holds every value. Polars would go by the first alone."""
    if values and type(values[0]) in (str, int, float):
        with suppress(TypeError, OverflowError):  # for these, it refuses what does not fit
            return pl.Series(values)
    types = set(map(type, values)) - {type(None)}
    if len(types) > 1:
        values = [None if isinstance(v, float | np.floating) and v != v else v for v in values]
        types = set(map(type, values)) - {type(None)}
    if types and all(issubclass(each, _LISTS) for each in types):
        return _from_lists(values)
    if types and all(issubclass(each, Mapping) for each in types):
        fields = as_frame([value or {} for value in values])
        return fields.to_struct() if fields.width else pl.Series([None] * len(values))
    if len(types) > 1 and all(issubclass(each, _NUMBERS) for each in types):
        return pl.Series(
            [v.item() if isinstance(v, np.generic) else v for v in values], strict=False
        )
    if len(types) <= 1:
        with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            if (column := pl.Series(values)).dtype != pl.Object:
                return column
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)


def _from_lists(values: list[Any]) -> pl.Series:
    lists = [np.ravel(v).tolist() if isinstance(v, np.ndarray) else v or () for v in values]
    lengths = np.array([len(each) for each in lists])
    items = _from_objects(list(chain.from_iterable(lists)))
    rows = pl.DataFrame({"row": np.repeat(np.arange(len(lists)), lengths), "items": items})
    found = rows.group_by("row", maintain_order=True).agg("items")["items"]
    return found.extend_constant(None, 1).gather(np.where(lengths, np.cumsum(lengths > 0) - 1, -1))

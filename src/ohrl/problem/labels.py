"""Labels: the user's own names for actions and for the values of a variable."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from math import isfinite
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from ohrl.arrays import Ints
from ohrl.errors import InputError, unknown

Label: TypeAlias = str | int | float | bool | None
"""None is the *unknown* value, which an empty cell stands for. No action is None."""

MOST_IN_RANGE = 1_000_000
"""The most values in a range such as "0..20"."""


def is_unknown(value: object) -> bool:
    """Whether the value is None or NaN."""
    return value is None or (isinstance(value, float | np.floating) and bool(np.isnan(value)))


def declared_labels(given: object) -> "Labels | None":
    """The labels of a list, or of a range of whole numbers such as "0..20"; None for all else."""
    if not isinstance(given, str):
        if not isinstance(given, Iterable) or isinstance(given, Mapping):
            return None
        return Labels(label for label in given if not is_unknown(label))
    if not (ends := re.fullmatch(r"\s*([+-]?[0-9]{1,18})\s*\.\.\s*([+-]?[0-9]{1,18})\s*", given)):
        return None
    first, last = map(int, ends.groups())
    if not 0 <= last - first < MOST_IN_RANGE:
        raise InputError(
            f"the range {given!r} must rise, and have {MOST_IN_RANGE:,} values at most"
        )
    return Labels(range(first, last + 1))


def as_label(value: object) -> Label:
    """The value as a plain Python label."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 2**63):
        return value
    if is_unknown(value):
        return None
    raise InputError(f"{value!r} cannot be a label; use text, a finite number, true or false")


def as_number(value: object) -> float:
    """The value as a finite number."""
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = np.nan
    if not isfinite(number):
        raise InputError(f"{value} is not a finite number")
    return number


def spelling(label: Label) -> str:
    """The label as text, the same for 1, 1.0 and "1"."""
    if label is None:
        return ""
    if isinstance(label, bool):
        return str(label).lower()
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def in_order(labels: Iterable[Label]) -> list[Label]:
    """Distinct labels sorted, numbers before text, and the unknown last."""
    distinct: set[Any] = set(labels)
    if _are_plain(distinct):
        return sorted(distinct)
    return sorted(distinct, key=lambda label: (label is None, isinstance(label, str), label))


def _are_plain(values: Collection[Any]) -> bool:
    """Whether all are text, or all whole numbers that can be labels, so that none needs a look."""
    types = set(map(type, values))
    return types == {str} or (types == {int} and max(max(values), -min(values)) < 2**63)


class Labels:
    """An ordered set of labels. A label's position is its code in every array."""

    def __init__(self, labels: Iterable[object] = ()) -> None:
        given: tuple[Any, ...] = tuple(labels)
        plain = _are_plain(given)
        self._labels: tuple[Label, ...] = given if plain else tuple(map(as_label, given))
        texts = list(map(str if plain else spelling, self._labels))
        self._codes = dict(zip(reversed(texts), reversed(range(len(texts))), strict=True))
        if len(self._codes) < len(texts):
            twice = next(code for code, text in enumerate(texts) if self._codes[text] != code)
            raise InputError(f"{self._labels[twice]!r} is listed twice")

    def __len__(self) -> int:
        return len(self._labels)

    def __iter__(self) -> Iterator[Label]:
        return iter(self._labels)

    def __getitem__(self, code: int | np.integer) -> Label:
        return self._labels[code]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels | list | tuple) and self._labels == tuple(other)

    def __hash__(self) -> int:
        return hash(self._labels)

    def __repr__(self) -> str:
        return repr(list(self._labels))

    def get(self, label: object) -> int | None:
        """The label's code, or None."""
        label = as_label(label)
        code = self._codes.get(spelling(label))
        if code is None and isinstance(label, int | float) and label in (0, 1):  # 1 may mean true
            return self._codes.get(spelling(int(label) if isinstance(label, bool) else bool(label)))
        return code

    def code(self, label: object, what: str = "value") -> int:
        """The label's code; an unknown label is an error that suggests the nearest."""
        if type(label) in (str, int) and label in self._exact:
            return self._exact[label]
        code = self.get(label)
        if code is None:
            raise unknown(what, as_label(label), self)
        return code

    def codes(self, values: pl.Series, what: str = "value") -> Ints:
        """The `code` of each entry of a column; −1 where it is empty."""
        distinct = values.drop_nulls().unique(maintain_order=True)
        codes = [self.code(label, what) for label in distinct]
        coded = values.replace_strict(distinct, codes, default=-1, return_dtype=pl.Int64)
        return np.asarray(coded.to_numpy())

    @cached_property
    def _exact(self) -> dict[object, int]:
        return {label: code for code, label in enumerate(self) if type(label) in (str, int)}

    def extended(self, labels: Iterable[object]) -> "Labels":
        """These labels, then the new ones, sorted unless they come as `Labels`. Codes stay."""
        if not isinstance(labels, Labels):
            found: set[Any] = set(labels)
            if found and not self._labels and _are_plain(found):
                return Labels(sorted(found))
            labels = in_order(map(as_label, found))
        new = [as_label(label) for label in labels if self.get(label) is None]
        return Labels([*self, *{spelling(label): label for label in new}.values()]) if new else self

    @cached_property
    def series(self) -> pl.Series:
        """The labels as one column: text, unless all are numbers or all are true or false."""
        types = {type(label) for label in self if label is not None}
        if types in ({int}, {bool}):
            return pl.Series(self._labels)
        if types and types <= {int, float}:
            return pl.Series(self._labels, dtype=pl.Float64, strict=False)
        return pl.Series([None if x is None else spelling(x) for x in self], dtype=pl.String)

    def column(self, name: str, codes: Sequence[int] | np.ndarray) -> pl.Series:
        """The labels with these codes; −1 gives an empty cell."""
        places = (np.asarray(codes, dtype=np.int64) + 1).astype(np.uint32)
        return self._padded[pl.Series(places)].alias(name)

    @cached_property
    def _padded(self) -> pl.Series:
        return self.series.clear(1).append(self.series).rechunk()

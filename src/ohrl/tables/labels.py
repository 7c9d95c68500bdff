"""Labels: matching cells to declared values, and finding the values where none are declared.

All of this works on a column's distinct cells as text, so that a typed file and its CSV copy agree.
Only `exact_codes` takes whole columns, for the usual case in which no spelling is in doubt.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import count, repeat
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ohrl.problem.labels import Label, spelling
from ohrl.tables.cells import NO_VALUE, PADDING, TRUTH, is_text, text_codes, value_range

_NARROW = 4096
_PLAIN_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0+)?")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+([eE][+-]?[0-9]{1,2})?|e-[0-9]+)?")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,2})?")
_WORDS = re.compile(r"[^\W\d_]{2}[\w -]*\.?")
NEVER_LABELS = frozenset(["#N/A", "<NA>", "NaN", "nan", "NaT", "null", "NULL", "\\N"])
"""What programs write for no value, and people never use as a label."""


def match(spellings: Sequence[str], labels: Sequence[Label]) -> list[int]:
    """Each spelling's position among the labels, or −1 if none fits or several fit alike."""
    plain = set(map(type, labels)) <= {str, int}
    exact = dict(zip(map(str if plain else spelling, labels), count()))
    if None in labels:
        del exact[""]
        labels = [label for label in labels if label is not None]
    places = list(map(exact.get, spellings, repeat(-1)))
    if not labels or -1 not in places:
        return places
    near = defaultdict(list)
    for text, i in exact.items():
        near[_match_key(text)].append(i)
    for j, text in enumerate(spellings):
        if places[j] < 0:
            fits = near.get(_match_key(text)) or near.get(_truth_key(text, labels), [])
            places[j] = exact.get(clean(text), fits[0] if len(fits) == 1 else -1)
    return places


def exact_codes(column: pl.Series, labels: pl.Series) -> NDArray[Any] | None:
    """Each cell's position among the labels, or −1 if null; None unless all others are labels.

    The cells must be of the labels' own type. Where this answers, `match` agrees with it.
    """
    whole = column.dtype.is_integer() and labels.dtype == pl.Int64
    if not (whole or (is_text(column) and labels.dtype == pl.String)) or (
        labels.null_count() == len(labels)
    ):
        return None
    present = labels.drop_nulls() if labels.has_nulls() else labels
    values, place = value_range(column, max(len(column), _NARROW)) or (column, None)
    values = values.cast(labels.dtype, strict=False)
    if place is not None and values.equals(labels):
        return place
    if whole:
        positions = pl.Series(np.arange(len(present), dtype=np.min_scalar_type(-len(labels) - 1)))
        codes = values.replace_strict(present, positions, default=None).fill_null(-1).to_numpy()
    else:
        codes = text_codes(values, present)
    if labels.has_nulls():
        codes = np.append(np.flatnonzero(labels.is_not_null()), -1).take(codes)
    if place is not None:
        as_they_are = np.array_equal(codes, np.arange(len(codes)))
        codes = place if as_they_are else np.append(codes, codes.dtype.type(-1)).take(place)
    return codes if np.count_nonzero(codes < 0) == column.null_count() else None


def found(spellings: Iterable[str]) -> dict[str, Label]:
    """Infer the label that each text stands for, where no values are declared.

    Labels are numbers, or true and false, if all texts are and none is written like `007`.
    """
    spellings = set(spellings)
    if all(map(_PLAIN_WHOLE.fullmatch, spellings)):
        return dict(zip(spellings, map(int, spellings), strict=True))
    texts = _unpadded(spellings)
    distinct = set(texts.values())
    if all(_WHOLE.fullmatch(text) for text in distinct):
        return {raw: int(text.partition(".")[0]) for raw, text in texts.items()}
    if all(text.casefold() in ("true", "false") for text in distinct):
        return {raw: text.casefold() == "true" for raw, text in texts.items()}
    short = {text: _without_point(text) for text in distinct}
    if all(map(_DECIMAL.fullmatch, distinct)) and len(set(map(float, distinct))) == len(
        {*short.values()}
    ):
        return {raw: float(text) for raw, text in texts.items()}
    return {raw: short[text] if short[text] in distinct else text for raw, text in texts.items()}


def unknowns_among(texts: Collection[str]) -> set[str]:
    """Return those of a variable's texts that mean "unknown", and are not labels.

    Among numbers, or true and false, these are all the words for no value. Among other words,
    `NA` and `none` may be labels, and only what a program writes, such as `NaN`, is not.
    """
    words = {text for text in texts if text.strip(PADDING).lower() in NO_VALUE}
    others = found(set(texts) - words).values() if words else ()
    typed = others and not any(isinstance(label, str) for label in others)
    return words if typed else words & NEVER_LABELS


def lookalikes(labels: Iterable[Label]) -> tuple[str, str] | None:
    """Two labels that are probably one word typed in two ways, such as `wait` and `Wait`."""
    seen: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str) and _WORDS.fullmatch(label) and _cased_as_a_word(label):
            other = seen.setdefault(_folded(label).removesuffix("."), label)
            if other != label:
                return other, label
    return None


def clean(text: str) -> str:
    """Text without padding, and with one encoding for each accent."""
    return unicodedata.normalize("NFC", text.strip(PADDING))


def _unpadded(spellings: set[str]) -> dict[str, str]:
    """Strip each text, unless spaces tell apart texts of one width, as on a game's board."""
    texts = {raw: clean(raw) for raw in spellings}
    if len(set(map(len, texts))) == 1 and len(set(texts.values())) < len(texts):
        return {raw: raw for raw in spellings}
    return texts


def _without_point(text: str) -> str:
    return text.partition(".")[0] if _WHOLE.fullmatch(text) else text


def _cased_as_a_word(text: str) -> bool:
    return text in (text.lower(), text.upper(), text.title(), text.capitalize())


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip(PADDING).casefold()


def _match_key(text: str) -> Hashable:
    """Return a key that ignores letter case, padding and the way a number is written."""
    folded = _folded(text)
    digits = folded.replace("−", "-")
    if _WHOLE.fullmatch(digits):
        return int(digits.partition(".")[0])
    return float(digits) if _NUMBER.fullmatch(digits) else folded


def _truth_key(text: str, labels: Sequence[Label]) -> Hashable:
    """Return the key of the label that `yes`, `true` or `1` means, among true/false or 1/0."""
    key = _match_key(text)
    truth = TRUTH.get(key) if isinstance(key, str) else key
    if truth not in (0, 1) or len(labels) not in (1, 2) or not set(labels) <= {0, 1}:
        return None
    return spelling(bool(truth)) if isinstance(labels[0], bool) else int(bool(truth))

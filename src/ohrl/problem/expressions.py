"""SQL expressions, checked and compiled for Polars.

An expression may arrive inside a policy file, so it must be unable to read files or to see other
rows. It is parsed here, and Polars is given SQL that is written anew from the tree. That SQL also
mends the places where Polars' meaning is not the writer's:

- `2 < x < 5` is `2 < x AND x < 5`.
- A result that is not a number, such as 0/0, is NULL. Polars holds NaN greater than every number.
- Sums have 64 bits, and products and powers are floats, so that neither wraps around.
- `least` and `greatest` are NULL where an argument is. Polars would pass over it.
"""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import pairwise

import polars as pl

from ohrl.errors import InputError, at, listed, unknown
from ohrl.problem.labels import Label, Labels, spelling
from ohrl.problem.syntax import KEYWORDS, MOST_NESTING, SyntaxNode, invalid, parse

MOST_TOKENS = 20_000
"""The longest expression, with every defined name written out."""
MOST_CHAINED = 250
"""The longest chain of operators, such as `OR`s: the time that Polars takes grows with its cube."""
MOST_BRANCHES = 1_000
"""The most `WHEN`s in one expression."""

VERBATIM = "-- as Polars reads it\n"
"""An expression that starts with this comment is not mended. Policy format 1 meant them all so."""

EPISODE, ORDER = " episode", " order"
"""The columns that give `LEAD` and `LAG` each row's episode, and its order there."""

FUNCTIONS = frozenset(
    "abs acos asin atan atan2 cast cbrt ceil ceiling coalesce concat cos date date_part degrees "  # noqa: SIM905
    "div ends_with exp extract floor greatest if ifnull lag lead least left length ln log log10 "
    "log1p log2 lower ltrim mod nullif pi pow power radians regexp_like right round rtrim sign sin "
    "split_part sqrt starts_with strpos strptime substr substring tan timestamp trim trunc "
    "try_cast upper".split()
)
_MAY_GIVE_NAN = frozenset("/ % acos asin ln log log10 log1p log2 mod pow power sqrt".split())  # noqa: SIM905
_PASS_NAN_ON = frozenset(
    "sum product sign group abs atan cbrt ceil ceiling cos exp floor round sin tan trunc".split()  # noqa: SIM905
)
_NARROW_RESULTS = ("date_part", "extract", "length", "strpos")
_TEMPORAL = frozenset(["date", "datetime", "interval", "strptime", "time", "timestamp"])
_WIDER_TYPES = {"int": "bigint", "integer": "bigint", "real": "double"}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_BOUNDING = ("<", "<=", "=", "between", "in")
_IS_A_NUMBER = ("<", "1e308")
"""False for NaN in every engine that has one, and valid SQL in those that do not."""
_CHAINING = frozenset([*"+-*/%", "||", "::", "and", "or", "not", "is", "in"])
_COMPARING = frozenset(["=", "==", "!=", "<>", *_ORDERINGS, "like", "ilike"])
_RESERVED = frozenset(
    "all any by check column default distinct from group index join limit on order select set "  # noqa: SIM905
    "table to union user values where with".split()
)


def quoted(name: str) -> str:
    """Return a column's name in SQL's double quotes."""
    return '"' + name.replace('"', '""') + '"'


def sql_name(name: str) -> str:
    """Return a column's name as SQL for people to read: in quotes only if it needs them."""
    if re.fullmatch(r"[a-z_][a-z0-9_]*", name) and name not in KEYWORDS | _RESERVED:
        with suppress(pl.exceptions.PolarsError):
            if pl.sql_expr(f"{name} - 1").meta.root_names() == [name]:
                return name
    return quoted(name)


def sql_literal(label: Label) -> str:
    """Return a label or a number as an SQL literal."""
    if isinstance(label, str):
        return "'" + label.replace("'", "''") + "'"
    return repr(label) if type(label) is float and abs(label) >= 2**53 else spelling(label)


@dataclass(frozen=True)
class _Term:
    """A compiled part of an expression."""

    tokens: list[str]
    constant: bool = True
    """Whether it reads no column."""
    temporal: bool = False
    """Whether a date or a time takes part in it."""
    nan: bool = False
    """Whether its value may be NaN."""
    value: Label | None = None
    """Its value, if it is a literal."""
    name: str = ""
    """The column or definition that it is, if it is no more than that."""
    labels: Labels | None = None
    """All the values that it can have, where they are known."""


_Parts = Sequence[_Term | str]
_NULL = _Term(["null"])


@dataclass(frozen=True)
class Scope:
    """The names that an expression may use.

    `columns` gives each column's type, `labels` the values of those whose values are declared,
    `define` named expressions, and `parameters` constants. Only in a `sequential` scope, whose
    table has the columns `EPISODE` and `ORDER`, may `LEAD` and `LAG` read other rows. In the
    `nan_columns` NaN may stand for NULL, and in the `spelled` ones other text for their labels.
    """

    columns: Mapping[str, pl.DataType | None]
    labels: Mapping[str, Labels] = field(default_factory=dict)
    define: Mapping[str, str] = field(default_factory=dict)
    parameters: Mapping[str, Label] = field(default_factory=dict)
    sequential: bool = False
    verbatim: bool = False
    nan_columns: frozenset[str] = frozenset()
    spelled: Mapping[str, Labels] = field(default_factory=dict)
    null_is_false: bool = True
    """Whether only AND and OR stand above the term, so that false does as well as NULL."""

    def compile(self, text: str) -> pl.Expr:
        """Return the expression for Polars, or raise an error that says what is wrong with it."""
        try:
            tree = parse(text)
            tokens = replace(self, verbatim=text.startswith(VERBATIM))._term(tree, ()).tokens
            _check_size(tokens)
            expression = pl.sql_expr(f"({' '.join(tokens)})")
        except RecursionError:
            raise InputError("brackets and definitions are nested too deeply") from None
        except pl.exceptions.PolarsError as error:
            raise invalid(text, str(error).splitlines()[0][:200]) from error
        for name in expression.meta.root_names():
            if name not in self.columns and not (self.sequential and name in (EPISODE, ORDER)):
                error_ = unknown("name", name, [*self.columns, *self.define, *self.parameters])
                raise InputError(f"{error_} (a label goes in single quotes)")
        return expression

    def written_out(self, text: str) -> str:
        """Return SQL that means the same to Polars, and names no definition or parameter."""
        tokens = replace(self, verbatim=text.startswith(VERBATIM))._term(parse(text), ()).tokens
        names, exact = {quoted(name): name for name in self.columns}, "/" in tokens
        written = ""
        for before, token in pairwise(["(", *tokens]):
            tight = (
                before in ("(", "::")
                or token in (")", ",", "::")
                or (token == "(" and before in FUNCTIONS)
            )
            if re.fullmatch(r"-?\d\.\d{17}e[+-]\d+", token):
                token = repr(float(token)) + "e0" * (exact and "e" not in repr(float(token)))
            word = sql_name(names[token]) if token in names else token
            written += " " * (not tight) + (word.upper() if word in KEYWORDS else word)
        return written

    def _term(self, node: SyntaxNode, within: tuple[str, ...]) -> _Term:
        """Compile a node that stands within these definitions."""
        if node.form == "literal":
            return _NULL if node.value is None else _literal(node.value)
        if node.form == "name":
            return self._name(node, within)
        joins = node.form == "group" or (node.form == "logic" and node.parts[0] != "not")
        if (self.nan_columns or self.spelled) and self.null_is_false and not joins:
            return self._false_for_other_text(self._false_for_nan(node, within), node)
        if node.form == "call" and node.parts[0] not in FUNCTIONS:
            raise unknown("function", node.parts[0], sorted(FUNCTIONS))
        parts: list[_Term | str] = []
        size = 0
        for part in node.parts:
            parts.append(new := part if isinstance(part, str) else self._term(part, within))
            size += 1 if isinstance(new, str) else len(new.tokens)
            if size > MOST_TOKENS:
                raise InputError(f"the expression is longer than the limit, {MOST_TOKENS:,} words")
        if self.verbatim:
            return self._unmended(node.form, parts)
        construct = str(parts[0]) if node.form == "call" else node.form
        if construct not in _PASS_NAN_ON | _MAY_GIVE_NAN:
            parts = [_without_nan(part) if isinstance(part, _Term) else part for part in parts]
        term = self._construct(node.form, parts)
        nan = any(p.nan if isinstance(p, _Term) else p in _MAY_GIVE_NAN for p in parts)
        return replace(term, nan=nan)

    def _false_for_nan(self, node: SyntaxNode, within: tuple[str, ...]) -> _Term:
        """Compile a test so that NaN fails it. A plain test of one column needs only a bound."""
        nodes = [part for part in node.parts if isinstance(part, SyntaxNode)]
        first, *others = [part for part in nodes if part.form != "literal"] or nodes or [node]
        plain = node.form in ("comparison", "between", "in") and first.form == "name"
        if others or not plain or first.value not in self.nan_columns:
            return replace(self, null_is_false=False)._term(node, within)
        test = replace(self, nan_columns=frozenset(), null_is_false=False)._term(node, within)
        column = quoted(first.value)
        bounded = any(a == column and b in _BOUNDING for a, b in pairwise(test.tokens))
        return test if bounded else _joined(test, "and", column, *_IS_A_NUMBER)

    def _false_for_other_text(self, test: _Term, node: SyntaxNode) -> _Term:
        """Make a test fail for text such as `Public `, by listing the labels that pass it."""
        read = [name for name in self.columns if quoted(name) in test.tokens]
        if node.form in ("comparison", "in") and test.tokens[1] in ("=", "in") and len(read) == 1:
            return test
        for name in filter(self.spelled.__contains__, read):
            values = self.spelled[name].series.drop_nulls().extend_constant(None, 1).alias(name)
            if alone := len(read) == 1:
                passes = pl.sql_expr(" ".join(test.tokens)).cast(pl.Boolean)
                values = values.to_frame().filter(passes).to_series()
            test = _one_of(values) if alone else _joined(test, "and", _one_of(values))
        return test

    def _unmended(self, form: str, parts: _Parts) -> _Term:
        """Join a node's parts as they are, except that labels get the type of their variable."""
        equality = form == "comparison" and len(parts) == 3 and str(parts[1]) not in _ORDERINGS
        if (equality or form in ("in", "case", "group")) and (form == "case" or _NULL not in parts):
            return self._construct(form, parts)
        return _joined(*parts)

    def _construct(self, form: str, parts: _Parts) -> _Term:
        """Join a node's compiled parts, after the checks and mends that its form needs."""
        terms = _terms(parts)
        match form:
            case "comparison":
                return self._comparison(terms, [p for p in parts if isinstance(p, str)])
            case "in":
                pairs = [self._matched(terms[0], term) for term in terms[1:]]
                subject = pairs[0][0] if pairs else terms[0]
                return _replaced(parts, [subject, *(label for _, label in pairs)])
            case "between":
                _check_order(terms[0], ">=", terms[1])
                _check_order(terms[0], "<=", terms[2])
                return _replaced(parts, [_as_time(term, terms[0]) for term in terms])
            case "case":
                return self._case(parts)
            case "call":
                return self._call(str(parts[0]), parts)
            case "logic" if labels := [t for t in terms if type(t.value) in (str, int, float)]:
                raise InputError(
                    f"{labels[0].value!r} is neither true nor false; to test for one of several "
                    "values write x IN (1, 2)"
                )
            case "group":
                return replace(terms[0], tokens=["(", *terms[0].tokens, ")"])
            case "join":
                return _replaced(parts, [_joined("(", term, ")") for term in terms])
            case "sum" if not _joined(*parts).temporal:
                return _joined("0::bigint +", *parts)
            case "product" if "*" in parts:
                return _joined("1e0 *", *parts)
        return _joined(*parts)

    def _name(self, node: SyntaxNode, within: tuple[str, ...]) -> _Term:
        name = str(node.value)
        if name in self.parameters:
            return _literal(self.parameters[name])
        if name in self.define:
            if name in within:
                raise InputError(f"the definitions form a cycle: {' → '.join([*within, name])}")
            if len(within) >= MOST_NESTING:
                raise InputError(f"definitions are nested deeper than the limit, {MOST_NESTING}")
            with at(f"[define] {name}"):
                term = self._term(
                    SyntaxNode("group", ("(", parse(self.define[name]))), (*within, name)
                )
            return replace(term, name=term.name or name)
        bare = node.parts and name not in self.columns  # perhaps a word of SQL, as in extract(year…
        temporal = (dtype := self.columns.get(name)) is not None and dtype.is_temporal()
        token, labels = name if bare else quoted(name), self.labels.get(name)
        if name in self.nan_columns:
            return _Term(["case", "when", token, *_IS_A_NUMBER, "then", token, "end"], False)
        return _Term([token], constant=False, temporal=temporal, name=name, labels=labels)

    def _comparison(self, terms: list[_Term], signs: list[str]) -> _Term:
        if len(signs) > 1 and not any(set(signs) <= {s, s + "="} for s in "<>="):
            raise InputError(f"the chain of {listed(signs)} is unclear; use AND, or brackets")
        parts: list[_Term | str] = []
        for sign, (left, right) in zip(signs, pairwise(terms), strict=True):
            left, right = _as_time(left, right), _as_time(right, left)
            if sign in _ORDERINGS:
                _check_order(left, sign, right)
            else:
                left, right = self._matched(left, right)
                right, left = self._matched(right, left)
            parts += ["and", left, sign, right]
        return _joined(*parts[1:]) if len(signs) == 1 else _joined("(", *parts[1:], ")")

    def _matched(self, subject: _Term, other: _Term) -> tuple[_Term, _Term]:
        """Give a literal the type of the subject, and refuse one that it can never equal."""
        if other.tokens == _NULL.tokens:
            raise InputError("nothing equals NULL; write IS NULL or IS NOT NULL")
        if (label := other.value) is None:
            return subject, other
        if subject.labels:
            with at(subject.name or "CASE"):
                return subject, _literal(subject.labels.series[subject.labels.code(label)])
        dtype = self.columns.get(subject.name)
        if dtype == pl.String:
            return subject, _literal(spelling(label))
        if isinstance(label, str) and dtype in (pl.Int64, pl.Boolean):
            return _joined(subject, "::varchar"), other
        return subject, other

    def _case(self, parts: _Parts) -> _Term:
        """Compile a CASE. If all its results are text, they are its labels."""
        mended, results = list(parts), []
        for i, (word, term) in enumerate(pairwise(parts), 1):
            if isinstance(term, _Term) and word in ("then", "else") and term.tokens != _NULL.tokens:
                results.append(term.value)
            if isinstance(term, _Term) and word == "when" and isinstance(parts[1], _Term):
                mended[1], mended[i] = self._matched(parts[1], term)
        textual = all(isinstance(result, str) for result in results)
        return replace(_joined(*mended), labels=Labels(dict.fromkeys(results)) if textual else None)

    def _call(self, function: str, parts: _Parts) -> _Term:
        terms, call = _terms(parts), _joined(*parts)
        varying = [term for term in terms if not term.constant]
        if function in ("lead", "lag"):
            if not self.sequential:
                raise InputError(f"{function.upper()} reads other rows, which only [log] may do")
            window = f"over (partition by {quoted(EPISODE)} order by {quoted(ORDER)})"
            return replace(_joined(call, window), name=terms[0].name if terms else "")
        if function == "log":
            if len(terms) != 2 or len(varying) != 1:
                raise InputError("the base of log is unclear; write ln(x), log10(x) or log2(x)")
            return _replaced(parts, sorted(terms, key=lambda term: term.constant))
        if function in ("date", "timestamp") and len(terms) == 1 and terms[0].temporal:
            return _joined("(", terms[0], ")", "::", function)
        if function in ("pow", "power"):
            return _replaced(parts, [_joined("1e0 *", "(", term, ")") for term in terms])
        if function in ("least", "greatest") and varying:
            tests = [part for term in varying for part in ("or", "(", term, ")", "is null")][1:]
            return _joined("if", "(", *tests, ",", "null", ",", call, ")")
        if function in _NARROW_RESULTS:
            return replace(_joined("(", "0::bigint +", call, ")"), temporal=False)
        return call


def _literal(label: Label) -> _Term:
    """A decimal is written with an exponent, since Polars would otherwise round it."""
    return _Term([f"{label:.17e}" if type(label) is float else sql_literal(label)], value=label)


def _one_of(values: pl.Series) -> _Term:
    """The test that the column of this name has one of these values, among which may be NULL."""
    column, known = quoted(values.name), ", ".join(map(sql_literal, values.drop_nulls()))
    among = [column, "in", "(", known, ")"] if known else ["false"]
    tokens = ["(", *among, "or", column, "is", "null", ")"] if values.has_nulls() else among
    return _Term(tokens, constant=False)


def _terms(parts: _Parts) -> list[_Term]:
    return [part for part in parts if isinstance(part, _Term)]


def _joined(*parts: _Term | str) -> _Term:
    """Return the term that consists of these parts."""
    terms = _terms(parts)
    tokens = [
        t for p in parts for t in ([_WIDER_TYPES.get(p, p)] if isinstance(p, str) else p.tokens)
    ]
    temporal = any(p in _TEMPORAL if isinstance(p, str) else p.temporal for p in parts)
    return _Term(tokens, all(term.constant for term in terms), temporal)


def _replaced(parts: _Parts, terms: Iterable[_Term]) -> _Term:
    """Join the parts, with these terms in place of their own."""
    new = iter(terms)
    return _joined(*(part if isinstance(part, str) else next(new) for part in parts))


def _as_time(term: _Term, other: _Term) -> _Term:
    """Turn quoted text that is compared with a column of dates into a time."""
    if not (other.temporal and other.name and isinstance(text := term.value, str)):
        return term
    if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", text):
        text = "1970-01-01 " + (text if text[2] == ":" else "0" + text)
    try:
        moment = datetime.fromisoformat(text + "-01-01"[max(len(text) - 4, 0) :])
    except ValueError:
        raise InputError(f"{other.name} holds dates; write {text!r} as '2024-01-31'") from None
    return _joined("timestamp", _literal(str(moment)))


def _without_nan(term: _Term) -> _Term:
    """Return the term with NULL in place of NaN."""
    if not term.nan or term.temporal:
        return replace(term, nan=False)
    return _joined("if", "(", term, "= 'NaN'::double, null,", term, ")")


def _check_order(left: _Term, sign: str, right: _Term) -> None:
    """Refuse `size > 'small'` where the alphabet and the declared order give different answers."""
    holds = _ORDERINGS[sign]
    for subject, label in ((left, right.value), (right, left.value)):
        texts = [text for text in subject.labels or () if isinstance(text, str)]
        if isinstance(label, str) and label in texts:
            ahead = 1 if subject is left else -1
            meant = [t for i, t in enumerate(texts) if holds(ahead * (i - texts.index(label)), 0)]
            if meant != [t for t in texts if holds(*(t, label)[::ahead])]:
                raise InputError(
                    f"{sign} would compare {label!r} by the alphabet, not in the declared order; "
                    f"list the values, as in {subject.name} IN ({listed(meant or texts)})"
                )


def _check_size(tokens: list[str]) -> None:
    """Refuse an expression that would take Polars too long, or overflow its stack."""
    chains, inner = [0.0], [0.0]  # for each open bracket: its own chain, and the longest within
    for token in tokens:
        if token in ("(", "case"):
            chains.append(0)
            inner.append(0)
        elif token in (")", "end"):
            length = chains.pop() + inner.pop()
            inner[-1] = max(inner[-1], length)
        elif token in ("when", "then", "else", ","):
            inner[-1], chains[-1] = max(inner[-1], chains[-1]), 0
        chains[-1] += (token in _CHAINING) + (token in _COMPARING) / 4
        if len(chains) > 2 * MOST_NESTING:  # half of them may be the compiler's own
            raise InputError(f"brackets are nested deeper than the limit, {MOST_NESTING}")
        if chains[-1] + inner[-1] > MOST_CHAINED:
            raise InputError(f"more operators are chained than the limit, {MOST_CHAINED}; use IN")
    if tokens.count("when") > MOST_BRANCHES:
        raise InputError(f"the expression has more WHENs than the limit, {MOST_BRANCHES:,}")

"""The lines that a starter problem file has, whatever the shape of its log."""

from math import prod
from textwrap import wrap

import polars as pl

from ohrl.logs.column_names import with_word_for
from ohrl.logs.init.profile import MOST_LEVELS, Profile
from ohrl.logs.init.roles import treated_by
from ohrl.problem.expressions import quoted, sql_literal
from ohrl.problem.labels import Label
from ohrl.problem.toml import toml_key, toml_text
from ohrl.tables import labels

FEW_LEVELS = 10
_RULES = "# Rules are optional. The policy takes an action only where its condition holds."
KNOWN_BEFORE = (
    "Which columns were known before each decision, and bear on it or on what follows? Remove the "
    "others, above all any that records the decision or its outcome."
)


def gamma_lines(value: float = 0.95) -> list[str]:
    """The discount, with its question."""
    question = "What is a reward worth if it comes one step later? 1 if every episode ends."
    return [*question_lines(question), f"gamma = {value}"]


def variable_lines(columns: list[Profile], paired: bool = False) -> list[str]:
    """A line for each variable. Whole numbers are categories if few, or if states then recur.

    Beside other numbers no state recurs, so there a count is a number, and may take new values.
    """
    rows = len(columns[0].place) if columns else 0
    recur = paired or 20 * prod(column.levels for column in columns) <= rows

    def is_number(column: Profile) -> bool:
        if column.numbers is None or with_word_for("code", [column.name]) * column.whole:
            return False
        if with_word_for("measure", [column.name]) and column.levels > 2:
            return True
        return len(column.values) > (
            max(MOST_LEVELS, rows // 50) if column.whole and recur else FEW_LEVELS
        )

    numeric = any(map(is_number, columns))
    types = ("number" if is_number(c) or (numeric and c.tails_off) else "category" for c in columns)
    return [
        f"{toml_key(column.name)} = {toml_text(declared)}  # {column.summary()}"
        for column, declared in zip(columns, types, strict=True)
    ]


def entry_for(role: str, roles: dict[str, Profile]) -> str:
    """A field's column, or the expression over it that seems to be meant."""
    column, action = roles[role], roles.get("action")
    name = quoted(column.name)
    if role in ("action", "reward") and column.marks:
        return f"{name} IS NOT NULL"
    if role == "reward" and with_word_for("cost", [column.name]):
        return f"-{name}"
    if role == "probability" and action and (treated := treated_by(column, action)) is not None:
        label = sql_literal(labels_of(action)[treated])
        return f"CASE WHEN {quoted(action.name)} = {label} THEN {name} ELSE 1 - {name} END"
    return column.name


def labels_of(column: Profile) -> list[Label]:
    """The label of each of a column's distinct cells."""
    found = labels.found(texts := column.values.cast(pl.String).to_list())
    return [found[text] for text in texts]


def file_text(
    top: list[str], state: list[str], log: list[str], rules: list[str] | None = None
) -> str:
    """The whole file, from the lines above its first table and those of each table."""
    about = '# A variable is a list of its values, "category" (values as found) or "number".'
    sections = [
        ["# A problem file. Answer each QUESTION, then run: ohrl check LOG --problem THIS_FILE"],
        top,
        [about, "[state]", *state],
        log
        and ["# Each entry is a column's name, or an SQL expression over columns.", "[log]", *log],
        [_RULES, "[allow]", *rules]
        if rules
        else [_RULES, "# [allow]", '# some_action = "some_variable > 0"'],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def question_lines(text: str) -> list[str]:
    """A question as comments."""
    return wrap(text, 100, initial_indent="# QUESTION: ", subsequent_indent="# ")

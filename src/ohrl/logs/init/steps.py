"""The starter problem file for a table with a row for each decision."""

from textwrap import wrap

import numpy as np

from ohrl.errors import listed
from ohrl.logs.column_names import with_word_for
from ohrl.logs.gaps import Intervals
from ohrl.logs.init.lines import (
    FEW_LEVELS,
    KNOWN_BEFORE,
    entry_for,
    file_text,
    gamma_lines,
    question_lines,
    variable_lines,
)
from ohrl.logs.init.profile import Profile
from ohrl.logs.init.roles import is_logged_on_arrival, roles_of
from ohrl.problem.expressions import sql_name
from ohrl.problem.space import STEP
from ohrl.problem.toml import toml_key, toml_text
from ohrl.tables.sheets import name_key
from ohrl.words import plural

_QUESTIONS = {
    "action": "Which column holds the decision that was taken?",
    "reward": 'What was each decision worth? Give a column, or an expression such as "-cost".',
    "terminated": "Is this true only where nothing can follow? If it also marks time limits, "
    "give an expression that tells them apart.",
    "truncated": "Is this true where the record stops, though the process goes on?",
    "episode": "Which column says whose history a row belongs to?",
    "time": "Which column says when each decision was taken? Without one, the file's order holds.",
    "probability": "Is this the chance with which the logged action was chosen?",
    "group": "Do episodes with the same value have something in common, as a patient's do?",
    "weight": "Does each row stand for this many? If so, keep this line, and none under [state].",
    "duration": "Is this each step's length, in the unit of time that gamma is for? If so, keep "
    "this line, and none under [state].",
}
_ENDS = (
    '# ends = "terminal"  # nothing can follow: the game is over, the customer has left',
    '# ends = "cut"       # only the record stops; the process goes on',
)
_GAPS = (
    '# gaps = "cut"   # the default: steps are missing, so nothing is learned across a gap',
    '# gaps = "join"  # the next row is the next step, however late it comes',
)


def stepped_file(columns: list[Profile], following: dict[str, str]) -> str:
    """The file for a table with a row for each decision."""
    roles = roles_of([c for c in columns if c.name not in following], stepwise=not following)
    rest = [column for column in columns if column not in roles.values()]
    single = not following and _seem_unrelated(roles, rest)
    length = 1 if single else _common_length(roles)
    if group := _group(rest, roles.get("episode"), single):
        roles["group"] = group
    state, entries = _state(rest, following, single)
    entries += _entries(roles, rest, needed=() if following or single else ("episode", "time"))
    if not single and "terminated" not in roles:
        question = "What does it mean when an episode's rows stop, or a state is never left?"
        entries += [*question_lines(f"{question} Keep one line."), *_ENDS]
    if not (following or single):
        entries += _gaps(roles)
    return file_text(_horizon(length, roles, bool(following), rest), state, entries)


def _seem_unrelated(roles: dict[str, Profile], rest: list[Profile]) -> bool:
    """Whether each row seems to be a decision of its own."""
    if {"episode", "terminated", "truncated"} & roles.keys():
        return False
    if (time := roles.get("time")) is not None:
        if not time.unique:
            return True
        steps = np.diff(np.sort(next(iter(time.times.values()), np.zeros(2))))
        if np.mean(abs(steps - np.median(steps)) <= np.median(steps) / 8) >= 0.5:  # a regular clock
            return False
    own_ids = "time" not in roles and any(c.identifies and c.unique for c in rest)
    return own_ids or not any(column.persists() for column in rest if not column.flaw)


def _common_length(roles: dict[str, Profile]) -> int | None:
    """The number of decisions in each of several episodes, if all have the same."""
    if (episode := roles.get("episode")) is None or episode.levels < FEW_LEVELS // 2:
        return None
    action = roles.get("action")
    decided = True if action is None or action.marks else action.place >= 0
    lengths = np.bincount(episode.place[(episode.place >= 0) & (decided | _leads(roles))]) - _leads(
        roles
    )
    return int(lengths[0]) if len(lengths) and lengths.min() == lengths.max() > 0 else None


def _group(rest: list[Profile], episode: Profile | None, single: bool) -> Profile | None:
    """The finest id that several episodes share."""
    ids = [c for c in rest if c.identifies and c.place.min() >= 0 and 1 < c.levels < len(c.place)]
    if episode is not None:
        ids = [c for c in ids if c.levels < episode.levels and c.contains(episode)]
    return max(ids, key=lambda c: c.levels, default=None) if single or episode else None


def _horizon(
    length: int | None, roles: dict[str, Profile], paired: bool, rest: list[Profile]
) -> list[str]:
    """The lines above the first table: `gamma`, and a horizon if the log suggests one."""
    alone = "Is each row a decision of its own, with no effect on the next row?"
    if length == 1:
        otherwise = "If not, write gamma = 0.95 or so in its place, and set episode under [log]."
        return [*question_lines(f"{alone} {otherwise}"), "horizon = 1"]
    if length is not None and not any(column.name == STEP for column in rest):
        question = f"Every episode has {length} decisions. Is it over after them?"
        if (flag := roles.get("terminated")) is not None and flag.levels > 1:
            return [
                *gamma_lines(1),
                *question_lines(f"{question} If not, remove this."),
                f"horizon = {length}",
            ]
        return [
            *gamma_lines(),
            *question_lines(f"{question} If so, keep this."),
            f"# horizon = {length}",
        ]
    if paired or {"terminated", "truncated"} & roles.keys():
        return gamma_lines()
    regroup = " and write group for episode under [log]" * ("episode" in roles)
    return [*gamma_lines(), *question_lines(f"{alone} If so, keep this{regroup}."), "# horizon = 1"]


def _state(
    rest: list[Profile], following: dict[str, str], single: bool
) -> tuple[list[str], list[str]]:
    """The lines under `[state]`, and those that they need under `[log]`."""
    if following:
        paired = [column for column in rest if column.name in following]
        unused = listed(column.name for column in rest if column not in paired)
        entries = [
            f"next_state.{toml_key(name)} = {toml_text(column)}"
            for name, column in following.items()
            if column != f"next_{name}"
        ]
        comments = wrap(f"Not used: {unused}." * bool(unused), 98)
        return variable_lines(paired, paired=True) + [f"# {line}" for line in comments], entries
    names = [column.name for column in rest]
    outcomes = {n for what in ("reward", "cost", "outcome") for n in with_word_for(what, names)}
    outcomes = set(with_word_for("outcome", names)) if single else outcomes
    flaws = {c: c.flaw or "it may be a step's outcome" * (c.name in outcomes) for c in rest}
    usable = [c for c in rest if not flaws[c]] or [c for c in rest if not c.flaw] or rest
    if not usable or all(column.identifies for column in usable):
        return ['all = "category"  # no column seems to describe the state'], ['state.all = "1"']
    left = [f"# {toml_key(c.name)} is left out: {flaws[c]}" for c in rest if c not in usable]
    return [*question_lines(KNOWN_BEFORE), *variable_lines(usable), *left], []


def _entries(roles: dict[str, Profile], rest: list[Profile], needed: tuple[str, ...]) -> list[str]:
    """The lines under `[log]` for each field that was found, may be there, or is needed."""
    lines, leads = [], _leads(roles)
    numeric = [column.name for column in rest if column.numbers is not None]
    for role, question in _QUESTIONS.items():
        if role in roles:
            entry, sure = entry_for(role, roles), name_key(roles[role].name) == role
            if leads and role in ("action", "reward", "terminated", "truncated", "probability"):
                entry = f"LEAD({sql_name(entry) if entry == roles[role].name else entry})"
                question, sure = f"Does each row hold the {role} of the step that led to it?", False
            lines += [*question_lines(question) * (not sure), f"{role} = {toml_text(entry)}"]
        elif role in ("weight", "duration") and (names := with_word_for(role, numeric)):
            lines += [*question_lines(question), f"# {role} = {toml_text(names[0])}"]
        elif role in ("action", "reward", *needed):
            few = [column.name for column in rest if 1 < column.levels <= 2 * FEW_LEVELS]
            hint = f" Perhaps {listed(few)}." * (role == "action" and bool(few))
            lines += [
                *question_lines(
                    question + hint + " Keep it out of [state]." * (role not in needed)
                ),
                f'# {role} = "..."',
            ]
    return lines


def _leads(roles: dict[str, Profile]) -> bool:
    """Whether a step's action and reward seem to stand in the row that it leads to."""
    return {"action", "episode"} <= roles.keys() and is_logged_on_arrival(
        roles["action"], roles["episode"]
    )


def _gaps(roles: dict[str, Profile]) -> list[str]:
    """A question about the gaps in a table of steps, if it has any."""
    if "time" not in roles or not (times := roles["time"].times):
        return []
    table = roles["time"].table
    episode = roles["episode"].place if "episode" in roles else np.zeros(len(table), np.int64)
    order = np.lexsort((time := next(iter(times.values())), episode))
    steps = np.append((np.diff(episode[order]) == 0) & (np.diff(time[order]) > 0), False)
    gaps = Intervals.of({name: t[order] for name, t in times.items()}, steps, order).gaps()
    if gaps is None or not gaps.regular:
        return []
    question = (
        f"The times have {plural(gaps.count, 'gap')} of two or more usual steps, the first after "
        f"row {table.sheet.rows[gaps.first]}. Are steps missing there?"
    )
    return [*question_lines(question), *_GAPS]

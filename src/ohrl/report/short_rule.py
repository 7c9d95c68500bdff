"""The short rule in a report: its tree, its worth and its SQL."""

import re
from dataclasses import replace

from markupsafe import Markup

from ohrl.pages.blocks import Block, Code, Figure, Section
from ohrl.pages.plots import COLOURS, GREY, short
from ohrl.policy.short_rule import Branch, ShortRule
from ohrl.problem.labels import spelling
from ohrl.problem.permissions import ALWAYS, permissions

_LINE, _INDENT, _LETTER, _BAR, _SHARE = 28, 24, 7.4, 80, 140
_LONGEST = 64

_TEXT = Markup(
    '<text x="{:.0f}" y="{}" font-size="13" fill="{}" dominant-baseline="middle">{}</text>'
)
_BOX = Markup('<rect x="{:.0f}" y="{}" width="{:.1f}" height="{}" rx="{}" fill="{}" opacity="{}"/>')
_PATH = Markup('<path d="M{:.0f} {}V{}H{:.0f}" fill="none" stroke="{}"/>')
_SVG = Markup('<svg role="img" width="{0:.0f}" height="{1}" viewBox="0 0 {0:.0f} {1}">{2}</svg>')


def rule_section(rule: ShortRule, worth: list[Block]) -> Section:
    """The section on a rule. `worth` says how it compares with the full policy."""
    caption = "Follow the conditions that hold, down to an action."
    if set(permissions(rule.problem)) != {ALWAYS}:
        caption += " No action is taken where it is not allowed; the SQL has those conditions."
    if rule.branches[0].gain is not None:
        caption += " The gain is over the logged actions, by the learner's own values."
    drawing = Figure(_drawing(rule), caption)
    return Section(
        "The policy in short", [*worth, drawing, "The same is in policy.sql:", Code(rule.sql)]
    )


def _drawing(rule: ShortRule) -> str:
    """A line for each branch, indented under its parent. Leaves end in an action and two bars."""
    actions = rule.problem.actions
    branches = [line for branch in rule.branches for line in _lines(branch, rule)]
    texts = [branch.condition for branch in branches]
    ends = [
        _INDENT * b.depth + _LETTER * len(text) for b, text in zip(branches, texts, strict=True)
    ]
    names = {b.action: short(spelling(actions[b.action])) for b in branches if b.action is not None}
    left, width = max(ends) + 30, _LETTER * max(6, *map(len, names.values())) + 20
    bars = [left + width + 20 + _SHARE * k for k in range(1 if branches[0].gain is None else 2)]
    titles = zip([left + 10, *bars], ["action", "share of rows", "share of gain"], strict=False)
    parts, above = [_TEXT.format(x, 10, GREY, title) for x, title in titles], {}
    for place, (branch, text, end) in enumerate(zip(branches, texts, ends, strict=True), 1):
        x, y = _INDENT * branch.depth, _LINE * place + 10
        above[branch.depth] = y
        if branch.depth:
            parts.append(
                _PATH.format(x - _INDENT + 8, above[branch.depth - 1] + 10, y, x - 4, "#8893a2")
            )
        parts.append(_TEXT.format(x, y, "#1c2430", text))
        if branch.action is not None:
            colour = COLOURS[sorted(names).index(branch.action) % len(COLOURS)]
            parts.append(_PATH.format(end + 6, y, y, left - 4, "#dde2e8"))
            parts.append(_BOX.format(left, y - 11, width, 22, 11, colour, 0.25))
            parts += [
                _TEXT.format(left + 10, y, "#1c2430", names[branch.action]),
                *_bars(branch, bars, y),
            ]
    return _SVG.format(bars[-1] + _SHARE, _LINE * (len(branches) + 1), Markup().join(parts))


def _lines(branch: Branch, rule: ShortRule) -> list[Branch]:
    """A branch in words, and under a leaf whose action is barred in some rows, what they get."""
    line = replace(branch, condition=_label(branch))
    if [taken.action for taken in branch.taken] in ([], [branch.action]):
        return [line]
    lines, needs = [replace(line, action=None)], permissions(rule.problem)
    for place, taken in enumerate(branch.taken):
        name = short(spelling(rule.problem.actions[taken.action]))
        words = ["else"] * bool(place) + [f"if {name} is allowed"] * (needs[taken.action] != ALWAYS)
        lines.append(Branch(branch.depth + 1, " ".join(words) or "else", *taken))
    return lines


def _label(branch: Branch) -> str:
    """The condition, cut short if need be, but never of what it says about empty cells."""
    if found := re.fullmatch(r"\((.*) OR .* IS NULL\)", branch.condition, re.DOTALL):
        return f"{short(found[1], _LONGEST)}, or empty"
    return short(branch.condition, _LONGEST) if branch.depth else "every row"


def _bars(leaf: Branch, places: list[float], y: int) -> list[Markup]:
    parts = []
    for x, share in zip(places, (leaf.rows, leaf.gain or 0), strict=False):
        length = _BAR * min(max(share, 0), 1)
        parts.append(_BOX.format(x, y - 6, length, 12, 0, GREY, 0.6))
        parts.append(_TEXT.format(x + length + 5, y, GREY, f"{share:z.0%}"))
    return parts

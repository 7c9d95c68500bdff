"""From rows to transitions: each row's next state, its step, and how its episode ends."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ohrl.arrays import Bools, Floats, Ints, States, group, run_numbers
from ohrl.errors import InputError
from ohrl.logs.coding import with_unknowns
from ohrl.logs.endings import ends_are_terminal, longest_episodes
from ohrl.logs.gaps import Gaps, Intervals
from ohrl.logs.layout import LogLayout
from ohrl.logs.log import Log
from ohrl.logs.order import positions, ranks
from ohrl.logs.rows import Rows
from ohrl.logs.sorting import check_guessed_clock, sorted_rows
from ohrl.logs.tally import Tally
from ohrl.logs.unmapped import FEWEST_GROUPS
from ohrl.problem.problem import Problem
from ohrl.problem.space import STEP
from ohrl.tables.sheets import name_key

_IDLE_STEPS = (
    "If it is a step, fill it in, or say under [log] what its empty action means, as in "
    "action = \"coalesce(COLUMN, 'none')\""
)


@dataclass(frozen=True)
class Reader:
    """What must be known of a whole log to turn any of its episodes into transitions."""

    problem: Problem
    """It knows every label in the log, but not which variables are ever unknown."""
    layout: LogLayout
    cuts: Gaps | None = None
    """The gaps at which episodes are cut."""
    deferred: bool = False
    """Whether only last steps have rewards, so that an empty one before them pays nothing."""

    def link(self, rows: Rows, by_id: bool = True) -> tuple[Log, Tally]:
        """The transitions in rows that hold whole episodes, and what became of the other rows.

        Episodes come in the order of their ids, or without `by_id` in whichever is quickest.
        In a log without episodes, `unflagged_ends` must follow once all the rows are known.
        """
        problem = with_unknowns(self.problem, rows.states)
        rows = rows.with_distinct_states(problem.space.observed)
        chain = _OrderedRows(problem, self.layout, *sorted_rows(rows, self.layout, by_id))
        chain.check_closing_rows()
        intervals = chain.cut(self.cuts)
        if problem.horizon:
            chain.check_steps()
        return chain.transitions(self.deferred, intervals)

    def fresh_starts(self, rows: Rows) -> Ints:
        """Of rows in their order, those that follow a flagged ending and surely hold a decision."""
        problem = with_unknowns(self.problem, rows.states)
        after = np.flatnonzero((rows.terminated | rows.truncated)[:-1]) + 1
        closing = (rows.action[after] < 0) | _meets_terminal(
            problem, rows.states[rows.source[after]]
        )
        return after[~(closing | (np.isnan(rows.reward[after]) & bool(problem.horizon)))]


class _OrderedRows:
    """Sorted rows, and how each is tied to the next. Every array has an entry per row."""

    def __init__(
        self, problem: Problem, layout: LogLayout, rows: Rows, together: Bools, apart: Bools
    ) -> None:
        """`together` marks a row with the next one's id, and `apart` one that was not beside it."""
        self.problem, self.layout, self.rows, self.apart = problem, layout, rows, apart
        if rows.step is not None and layout.stepwise:
            together = together & (_next(rows.step) > rows.step)
        self.together, self.gap = together, np.zeros(len(rows), dtype=bool)
        self.terminal = np.append(_meets_terminal(problem, rows.states), False)
        self.ended = rows.terminated | self.terminal.take(rows.target)
        self._tie((rows.action < 0) | (layout.stepwise and self.terminal.take(rows.source)))
        check_guessed_clock(rows, layout, self.continued)
        self.step = np.zeros(0, dtype=np.int64) if rows.step is None else rows.step
        if layout.counts_steps:
            self.step = positions(~_previous(self.continued))
        if problem.horizon:
            self._tie(self.closing | ((self.step == problem.horizon) & np.isnan(rows.reward)))

    def _tie(self, closing: Bools) -> None:
        """Tie the rows, given those that hold no decision and only supply a last state."""
        self.closing = closing
        self.closed = self.together & ~closing & _next(closing)
        stops = closing | self.ended | self.rows.truncated
        self.continued = self.closed | (self.together & ~stops)

    def _first(self, marked: Bools) -> str:
        return self.layout.where(self.rows.id[marked].min())

    def check_closing_rows(self) -> None:
        """Refuse a row without a decision if a reward would be lost, or it may be no ending."""
        rows, used = self.rows, _previous(self.continued)
        if not self.closing.any():
            return
        paid = self.closing & used & (rows.action >= 0) & (np.nan_to_num(rows.reward) != 0)
        if self.layout.logged_reward and paid.any():
            raise InputError(
                f"{self._first(paid)} has a reward, which would be lost, since `terminal` holds in "
                "its state. To count it, move that condition to terminated under [log]; to leave "
                "it out, set reward under [log] to a CASE that pays nothing there"
            )
        early = (rows.action < 0) & self.together
        opening = early & ~_previous(self.together) & _next(~self.closing)
        if 2 * opening.sum() > (~self.together).sum():
            raise InputError(
                f"{self._first(opening)} has no action, yet comes first in its episode. If each "
                "row holds the action and reward that led to its state, write under [log] "
                f'action = "LEAD(...)" and reward = "LEAD(...)" with their columns. If it is the '
                "episode's last state, put it last, with a later time or none"
            )
        if rows.episode is None:
            return
        flagged = self.ended | rows.truncated
        midway = early & used & ~(flagged | _previous(flagged) | self.terminal.take(rows.source))
        if self.problem.log.ends != "terminal" and not self.problem.horizon:  # a cut is safe
            midway &= _next(rows.action < 0) & ("time" in self.layout.columns)
        if midway.any():
            raise InputError(
                f"{self._first(midway)} has no action or reward, but its episode goes on. "
                f"{_IDLE_STEPS}. If the episode is over there, give the later rows another id"
            )

    def cut(self, gaps: Gaps | None) -> Intervals:
        """Cut the chain at the gaps, and return the intervals between its steps."""
        rows, intervals, horizon = self.rows, Intervals(), self.problem.horizon
        if not self.layout.stepwise:
            return intervals
        if rows.step is not None:
            self.gap = self.continued & (_next(self.step) > self.step + 1)
        elif rows.times:
            steps = self.continued & ~self.ended & _next(rows.action >= 0)
            if "time" in self.layout.guessed:
                steps &= ~(rows.untimed | _next(rows.untimed))
                for times in rows.times.values():
                    steps &= _next(times) != times
            if horizon:  # an episode with all its decisions lacks none
                run = np.cumsum(self.step == 0)
                steps &= np.bincount(run, ~self.closing)[run] < horizon
            intervals = Intervals.of(rows.times, steps, rows.id)
            if gaps is not None:
                missed = gaps.missed(rows.times, steps)
                self.gap = missed > 0
                if horizon:
                    before = np.cumsum(missed) - missed
                    self.step = self.step + before - before[np.arange(len(rows)) - self.step]
        self.closed, self.continued = self.closed & ~self.gap, self.continued & ~self.gap
        return intervals

    def check_steps(self) -> None:
        """Refuse rows whose steps do not fit the horizon, or cannot be found by counting."""
        rows, horizon = self.rows, self.problem.horizon
        assert horizon is not None
        if (late := ~self.closing & (self.step >= horizon)).any():
            if self.gap.any():
                fix = 'its gaps count as missing steps; if none is missing, write gaps = "join"'
            elif rows.episode is None:
                fix = "say which rows form an episode by setting episode"
            else:
                fix = "raise the horizon; or, if each row is a decision of its own, write "
                fix += 'horizon = 1, and episode = "" and group = the column of ids'
            raise InputError(
                f"{self._first(late)} is decision {self.step[late].min() + 1} of its episode, but "
                f"horizon = {horizon}; {fix} under [log]"
            )
        if rows.step is not None:
            return
        broken = self.continued & (rows.target >= 0) & (rows.target != _next(rows.source))
        if rows.episode is None and broken.any():
            raise InputError(
                f"{self._first(broken)} does not lead to the row after it, so steps cannot be "
                f"counted; set episode or state.{STEP} under [log]"
            )
        if rows.times and name_key(self.layout.clock or "") == STEP:
            times = next(iter(rows.times.values()))
            starts = ~_previous(self.together) & ~rows.untimed
            late = starts & (times > times.min())
            if late.any() and times.max() - times.min() <= horizon:
                raise InputError(
                    f"{self._first(late)} starts its episode at a later {self.layout.clock!r} than "
                    f'others do. Under [log] write state.{STEP} = "{STEP}" if that column counts '
                    f'decisions from 0, or "{STEP} - 1" if from 1'
                )

    def transitions(self, deferred: bool, intervals: Intervals) -> tuple[Log, Tally]:
        """The log of these rows, and their tally."""
        rows, layout = self.rows, self.layout
        borrows = self.continued & (rows.target < 0)
        target = (
            np.where(borrows, _next(rows.source), rows.target) if borrows.any() else rows.target
        )
        terminated, truncated = self._endings(target)
        usable = ~self.closing & (terminated | (target >= 0))
        kept = usable if rows.weight is None else usable & (rows.weight > 0)
        if layout.episodic:
            truncated = truncated | (~terminated & ~(self.continued & _next(kept)))
        starts = kept & ~_previous(self.continued & kept)
        states, source, target = self._with_steps(target)
        reward = self._rewards(states, source, target)
        if target.min() < 0:
            target = np.where(target < 0, source, target)
        if self.problem.horizon and self.problem.terminal is not None:  # it may read the step
            terminated = terminated | self.problem.is_terminal(states)[target]
        columns: dict[str, Any] = {
            "source": source,
            "action": rows.action,
            "reward": reward,
            "target": target,
            "terminated": terminated,
            "truncated": truncated,
            "episode": run_numbers(starts) if layout.episodic else None,
            "probability": rows.probability,
            "mask": rows.mask,
            "next_mask": _next_mask(rows, borrows),
            "group": self._groups(),
            "weight": rows.weight,
            "duration": self._durations(kept & ~terminated),
            "time": self._times(kept),
            "row": rows.id,
        }
        log = Log(self.problem, states, noise=rows.noise, **columns)
        fates = self._fates(usable, kept) | {"unknown": kept & np.isnan(reward)}
        if deferred:
            fates["deferred"] = fates["unknown"] & ~terminated
            fates["unknown"] &= terminated
            log = replace(log, reward=np.where(fates["deferred"], 0.0, reward))
        log = log if kept.all() else log[kept]
        return log, self._tally(log, fates, intervals)

    def _tally(self, log: Log, fates: dict[str, Bools], intervals: Intervals) -> Tally:
        """The counts of these rows, which gave this log."""
        starts = (
            log.first_steps() if self.layout.episodic else _previous(log.terminated | log.truncated)
        )
        known, ids = ~np.isnan(log.reward), self.rows.id
        counted = {"episodes": starts, "known": known, "midway": known & ~log.terminated}
        totals = Counter({name: int(np.count_nonzero(marked)) for name, marked in counted.items()})
        totals.update(rows=len(ids), transitions=len(log))
        met = {key: (int(v.sum()), int(ids[v].min())) for key, v in fates.items() if v.any()}
        longest = (0, False) if self.problem.horizon else longest_episodes(log, starts)
        return Tally(totals, met, intervals, longest)

    def _endings(self, target: Ints) -> tuple[Bools, Bools]:
        """Whether each row is terminated, and whether a flag or a gap truncates it."""
        rows, closed = self.rows, self.closed
        terminated = self.ended | (closed & _next(rows.terminated))
        if self.problem.terminal is not None:
            terminated |= self.terminal.take(target)
        if self.problem.horizon:
            terminated |= self.step == self.problem.horizon - 1
        truncated = rows.truncated | self.gap | (closed & _next(rows.truncated))
        last = (closed | ~self.continued) if self.layout.episodic else target < 0
        if (unflagged := last & ~(self.closing | terminated | truncated)).any():
            place = f"{self._first(unflagged)} is the last of its episode"
            if ends_are_terminal(self.problem, self.layout, place):
                terminated |= unflagged
        return terminated, truncated

    def _with_steps(self, target: Ints) -> tuple[States, Ints, Ints]:
        """The states with any horizon's `step`, and each row's source and target (or −1) there."""
        rows = self.rows
        if (horizon := self.problem.horizon) is None:
            return rows.states, rows.source, target
        step, arrives = np.minimum(self.step, horizon), (target >= 0) & ~self.closing
        before = rows.source * (horizon + 1) + step
        after = np.where(arrives, target * (horizon + 1) + step + 1, before)
        first, place = group(keys := np.concatenate([before, after]))
        observed, step = np.divmod(keys[first], horizon + 1)
        states = np.column_stack([rows.states[observed], step])
        return states, place[: len(rows)], np.where(arrives, place[len(rows) :], -1)

    def _rewards(self, states: States, source: Ints, target: Ints) -> Floats:
        """The logged rewards or, if there are none, those of the problem's equation."""
        equations, rows = self.problem.equations, self.rows
        if "reward" in self.layout.columns or equations.reward is None:
            return rows.reward
        after = states[np.where(target < 0, source, target)]
        reward = equations.rewards(states[source], np.maximum(rows.action, 0), after, rows.noise)
        following = {f"next_{name}" for name in self.problem.space.observed.names}
        unseen = (target < 0) & bool(following & set(equations.reward.meta.root_names()))
        if (infinite := np.isinf(reward) & ~self.closing & ~unseen).any():
            raise InputError(f"{self._first(infinite)}: `reward` is infinite there")
        return np.where(unseen, np.nan, reward)

    def _fates(self, usable: Bools, kept: Bools) -> dict[str, Bools]:
        """The rows that meet each of the `FATES` that does not concern rewards."""
        used, gap, closing = _previous(self.continued), self.gap, self.closing
        fates = {
            "closing": closing & used,
            "cut": ~(usable | closing | gap) & used,
            "unused": ~(usable | used | gap),
            "weightless": usable & ~kept,
        }
        if self.rows.episode is not None:
            fates["restarted"] = _previous(self.together & ~(self.continued | gap)) & ~closing
        if not self.layout.clock:
            fates["resumed"] = _previous(self.continued & self.apart) & ~closing
        return fates

    def _groups(self) -> Ints | None:
        """Each row's group. By default, the pieces of an episode that gaps have cut form one."""
        rows = self.rows
        if rows.group is None:
            ids = run_numbers(~_previous(self.together)) if self.gap.any() else [0]
            return np.asarray(ids) if ids[-1] + 1 >= FEWEST_GROUPS else None
        groups = ranks(rows.group)
        if (split := self.continued & (groups != _next(groups))).any():
            raise InputError(
                f"{self._first(_previous(split))} has another group than the step before it; "
                "a group must hold whole episodes"
            )
        return groups

    def _durations(self, needed: Bools) -> Floats | None:
        """Each step's length. Nothing is discounted after an ending, so there it may be missing."""
        if (duration := self.rows.duration) is None:
            return None
        if (lacking := needed & np.isnan(duration)).any():
            raise InputError(f"{self._first(lacking)} has no duration; fill it in")
        return np.nan_to_num(duration, nan=1)

    def _times(self, kept: Bools) -> Floats | None:
        """Each row's time, if every transition has one."""
        rows = self.rows
        if not rows.times or (rows.untimed & kept).any():
            return None
        times = [t.astype(np.float64) for t in {id(t): t for t in rows.times.values()}.values()]
        return times[0] if len(times) == 1 else min(times, key=lambda t: np.abs(np.diff(t)).sum())


def _meets_terminal(problem: Problem, observed: States) -> Bools:
    """Where the `terminal` condition holds, in states that lack a horizon's `step`."""
    if problem.terminal is None:
        return np.zeros(len(observed), dtype=bool)
    return problem.is_terminal(np.pad(observed, ((0, 0), (0, bool(problem.horizon)))))


def _next(values: NDArray[Any]) -> NDArray[Any]:
    return np.roll(values, -1, axis=0)


def _previous(values: Bools) -> Bools:
    """Each row's predecessor's value. The last value must be false, as the first row gets it."""
    return np.roll(values, 1)


def _next_mask(rows: Rows, borrows: Bools) -> Bools | None:
    if rows.mask is None or not borrows.any():
        return rows.next_mask
    own = np.zeros_like(rows.mask) if rows.next_mask is None else rows.next_mask
    return np.where(borrows[:, None], _next(rows.mask), own)

"""The default learner, which chooses another from the problem and the log, and says why.

Each entry of `registry.LEARNERS` may name a function that says whether its learner suits a log.
The first that does is chosen, and otherwise LSPI.
"""

from dataclasses import replace
from math import prod
from pkgutil import resolve_name

from ohrl.learners.learner import Learner, learn
from ohrl.learners.lspi import LSPILearner
from ohrl.learners.trees.suits import fits_a_table
from ohrl.logs.counts import Counts
from ohrl.logs.log import Log
from ohrl.options import Options
from ohrl.policy.policy import Policy
from ohrl.problem.problem import Problem
from ohrl.registry import LEARNERS

PLENTY, PLENTY_PER_PAIR, FEW = 1_000_000, 30, 50_000
"""With this many transitions in all, or for each state and action, a small discrete problem is
counted without trying the other learners; but not with so few that trying takes a moment."""


class AutoLearner(Learner):
    """`fitted["learner"]` of its policy names the learner, and `fitted["choice"]` says why."""

    def check(self, problem: Problem) -> None:
        LSPILearner(self.options, self.workers).check(problem)

    def counts_suffice(self, problem: Problem, transitions: float = 0) -> bool:
        """Whether tabular LSPI is sure to be chosen: it is asked for, or the samples are plenty."""
        plain = fits_a_table(problem) and not (problem.dynamics or problem.reward)
        pairs = prod(problem.space.observed.sizes) * len(problem.actions)
        plenty = transitions >= min(PLENTY, max(PLENTY_PER_PAIR * pairs or PLENTY, FEW))
        counted = LSPILearner(self.options, self.workers).counts_suffice(problem)
        return counted and ((plain and plenty) or bool(_asks_for_lspi(problem, self.options)))

    def sample_suffices(self, problem: Problem) -> bool:
        return not _asks_for_lspi(problem, self.options)

    def fit_counts(self, counts: Counts) -> Policy:
        return self._learned(
            counts,
            "lspi",
            _asks_for_lspi(counts.problem, self.options) or _by_default(counts.problem),
        )

    def fit(self, log: Log) -> Policy:
        if self.counts_suffice(log.problem, len(log)):
            return self.fit_counts(Counts.of(log))
        return self._learned(log, *choose(log, self.options))

    def _learned(self, data: Log | Counts, name: str, reason: str) -> Policy:
        """The policy of the named learner, with a record of why it was chosen."""
        policy = learn(data, replace(self.options, learner=name), self.workers)
        return replace(
            policy, fitted={**policy.fitted, "choice": f"Chose --learner {name}: {reason}."}
        )


def choose(log: Log, options: Options) -> tuple[str, str]:
    """The learner for a log, and the reason."""
    if reason := _asks_for_lspi(log.problem, options):
        return "lspi", reason
    for name, entry in LEARNERS.items():
        if entry.suits and (reason := resolve_name(entry.suits)(log, options)):
            return name, reason
    return "lspi", _by_default(log.problem)


def _asks_for_lspi(problem: Problem, options: Options) -> str | None:
    """The reason why the problem or the options call for LSPI, or None."""
    if problem.features is not None:
        return "the problem names its features"
    if options.shrink == 0 or options.untried == "zero":
        return "the options ask for the textbook method"
    return None if options.inhibited and options.abstract else "the options ask for its ablation"


def _by_default(problem: Problem) -> str:
    """The reason to give for LSPI when no other learner suits."""
    if problem.space.discrete:
        return "the states are discrete, and each can have a value of its own"
    return "the variables are few, and smooth features can cover them"

"""The error that bad input raises, and the channel for notes."""

import logging
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Real

notes = logging.getLogger("ohrl")
"""Things the user should know that stop nothing. The command line prints them on stderr."""

_MOST_LISTED = 12


class InputError(ValueError):
    """Something the user supplied is wrong. The message names the place, the cause and the fix."""


def listed(items: Iterable[object]) -> str:
    """The first few items, quoted and joined for a message."""
    shown = [repr(item) for item in items]
    more = len(shown) - _MOST_LISTED
    return ", ".join(shown[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def unknown(what: str, name: object, known: Iterable[object]) -> InputError:
    """An error for a name that is not among the known ones, suggesting the nearest."""
    choices = {str(choice).casefold(): choice for choice in known}
    nearest = get_close_matches(str(name).casefold(), choices, n=1)
    if nearest and not isinstance(name, Real):
        return InputError(f"unknown {what} {name!r}; did you mean {choices[nearest[0]]!r}?")
    hint = f"choose from {listed(choices.values())}" if choices else "there are none"
    return InputError(f"unknown {what} {name!r}; {hint}")


def require_known(what: str, names: Iterable[object], known: Iterable[object]) -> None:
    """Raise the error of `unknown` for the first name that is not among the known ones."""
    choices = tuple(known)
    for name in names:
        if name not in choices:
            raise unknown(what, name, choices)


def check_gamma(gamma: object) -> None:
    """Refuse a discount that is not a number from 0 to 1."""
    if not isinstance(gamma, Real) or not 0 <= float(gamma) <= 1:
        raise InputError(f"gamma must be a number from 0 to 1, not {gamma!r}")


class at:
    """A context that puts a place, such as a file or a key, in front of any `InputError`."""

    def __init__(self, place: object) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError):
            error.args = (f"{self._place}: {error}",)

"""The command line: a thin layer over the Python API, whose heavy parts it imports on use."""

import atexit
import gc
import logging
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from cyclopts import App, CycloptsError, Parameter

from ohrl.cli import learning, logs, studies
from ohrl.cli.output import checked_stdout
from ohrl.errors import InputError, notes

_OBJECTS_PER_COLLECTION = 20_000

app = App(
    name="ohrl",
    help="Learn a decision policy from few samples, using what you know about the task.",
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=(), show_env_var=False),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
_COMMANDS: tuple[Callable[..., None], ...] = (
    learning.run,
    learning.collect,
    logs.init,
    logs.check,
    learning.fit,
    learning.act,
    learning.simplify,
    learning.evaluate,
    learning.expand,
    learning.solve,
    studies.compare,
    studies.reproduce,
)
for place, command in enumerate(_COMMANDS):
    app.command(command, sort_key=place)


@contextmanager
def _tidy_when_terminated() -> Iterator[None]:
    """Exit on SIGTERM by an exception, so that temporary files are removed."""
    with ExitStack() as stack:
        with suppress(ValueError):  # only the main thread may set a handler
            earlier = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
            stack.callback(signal.signal, signal.SIGTERM, earlier)
        yield


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Search for garbage less often, and not at exit: most objects belong to imported modules."""
    earlier = gc.get_threshold()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*earlier)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. The exit status is 2 for bad input, and 130 after an interrupt."""
    handler, level = logging.StreamHandler(), notes.level
    notes.addHandler(handler)
    notes.setLevel(logging.INFO)
    try:
        with checked_stdout(), _tidy_when_terminated(), _seldom_collecting():
            app(arguments, exit_on_error=False, print_error=False)
    except (InputError, CycloptsError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        pass
    finally:
        notes.removeHandler(handler)
        notes.setLevel(level)
    return 0

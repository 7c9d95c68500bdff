"""Reading text, and writing a file whole or not at all."""

import errno
import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from ohrl.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Report a failure of the file system as an error that names the file."""
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def write_whole(files: Mapping[Path, bytes], removing: Iterable[Path] = ()) -> None:
    """Write files that belong together, and remove others that belonged to their predecessors.

    Nothing changes until all are complete and on disk, and no new file stands beside an old one.
    """
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}.tmp") for path in files}
    try:
        for path, contents in files.items():
            with writing(path), drafts[path].open("wb") as file:
                file.write(contents)
                file.flush()
                os.fsync(file.fileno())
        for path in [*removing, *list(files)[1:]]:
            with writing(path):
                path.unlink(missing_ok=True)
        for path, draft in drafts.items():
            with writing(path):
                draft.replace(path)
        for folder in {path.parent for path in files}:
            sync_folder(folder)
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()


def sync_folder(folder: Path) -> None:
    """Force a folder's list of names to disk, where the file system can do that."""
    with writing(folder):
        try:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
                raise


def decode(data: bytes) -> str:
    """Return the text in a file's bytes, which are UTF-8, UTF-16 or Windows-1252."""
    with suppress(UnicodeDecodeError):  # Beautiful Soup takes a tenth of a second to import
        return data.decode("utf-8-sig")
    from bs4 import UnicodeDammit

    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def read_text(path: PathLike) -> str:
    """The text of a file."""
    try:
        return decode(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}") from error


@contextmanager
def exclusive(path: PathLike, beside: Iterable[str] = ()) -> Iterator[None]:
    """Keep other ohrl processes from writing `path`. The lock dies with its process.

    Drafts that a killed process left, of it and of the files named `beside` it, are removed.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(Path(path).with_name(f".{Path(path).name}.lock"), blocking=False)
    with writing(path):
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"another run is writing {path}; wait, or write elsewhere") from None
    try:
        for name in (Path(path).name, *beside):
            for draft in Path(path).parent.glob(f".{glob.escape(name)}.[0-9]*.tmp"):
                with suppress(OSError):
                    draft.unlink()
        yield
    finally:
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()

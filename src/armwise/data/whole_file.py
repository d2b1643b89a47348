"""The one way in which a file is written: whole, or not at all."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from uuid import uuid4

from armwise.errors import ArmwiseError
from armwise.text import quoted

_LOCKED: ContextVar[tuple[Path, ...]] = ContextVar("locked", default=())


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Make other writers wait, so that what is learned about `path` holds until it is written."""
    # The folder is locked: the file may be new, and a lock file would outlive a killed process.
    folder = Path(os.path.realpath(path)).parent
    with ExitStack() as held:
        if sys.platform != "win32" and folder not in _LOCKED.get():
            import fcntl

            try:
                descriptor = os.open(folder, os.O_RDONLY)
                held.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            except OSError as error:
                raise _refusal(path, f"its folder cannot be locked ({error.strerror})") from None
            held.callback(_LOCKED.reset, _LOCKED.set((*_LOCKED.get(), folder)))
        yield


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A file to write that takes the place of `path` only once it is complete."""
    with _draft_of(path) as (draft, target):
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def require_writable(path: Path) -> None:
    """Fail now, and not after long work, if the folder is missing, closed or full."""
    with _draft_of(path) as (draft, _):
        draft.write_bytes(bytes(4096))


@contextmanager
def _draft_of(path: Path) -> Iterator[tuple[Path, Path]]:
    target = Path(os.path.realpath(path))  # a link stays one
    # Hidden, so that no glob reads it as data.
    draft = target.parent / f".armwise-{uuid4().hex}"
    try:
        if not target.parent.is_dir():
            raise _refusal(path, f"{quoted(path.parent)} is not a folder that can be written to")
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise _refusal(path, "it is a folder" if target.is_dir() else "it is read-only")
        draft.touch()
        yield draft, target
    except OSError as error:
        raise _refusal(path, error.strerror or str(error)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _refusal(path: Path, cause: str) -> ArmwiseError:
    return ArmwiseError(f"Cannot write {quoted(path)}: {cause}. Mend that, or write elsewhere.")

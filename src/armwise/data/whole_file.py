"""The one way in which a file is written: whole, or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from armwise.errors import ArmwiseError
from armwise.text import quoted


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

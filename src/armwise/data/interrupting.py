"""Left to itself, DuckDB may miss Ctrl-C, or report it and let the query run on."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import TypeVar

Found = TypeVar("Found")

_PATIENCE = 0.05  # seconds; an endless wait misses a signal that another thread received


def interruptibly(work: Callable[[], Found], stop: Callable[[], object]) -> Found:
    """Do the work on another thread, so that this one is free to hear Ctrl-C and stop it."""
    # An executor would not hand over its future if Ctrl-C came while it was starting the work.
    future: Future[Found] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    try:
        Thread(target=run).start()
        while not future.done():
            wait([future], _PATIENCE)
    finally:
        while not (future.cancel() or future.done()):
            stop()
            wait([future], _PATIENCE)
    return future.result()

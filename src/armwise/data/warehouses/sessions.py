"""One connection to each warehouse for the whole of a command, and so one snapshot of it."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from armwise.errors import ArmwiseError

Connected = TypeVar("Connected")


class EngineError(ArmwiseError):
    """A warehouse failed. The command fails too, even if this was met in an optional step."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        if session := _CURRENT.get():
            session.failure = session.failure or self


class Session:
    def __init__(self, closing: ExitStack) -> None:
        self._closing = closing
        self._open: dict[Hashable, Any] = {}
        self.failure: EngineError | None = None

    def engine(
        self, address: Hashable, connect: Callable[[], AbstractContextManager[Connected]]
    ) -> Connected:
        if self.failure:
            raise self.failure
        if address not in self._open:
            self._open[address] = self._closing.enter_context(connect())
        found: Connected = self._open[address]
        return found


_CURRENT: ContextVar[Session | None] = ContextVar("session", default=None)


@contextmanager
def one_session() -> Iterator[Session]:
    """The session that is under way, or else a new one that ends with this block."""
    if session := _CURRENT.get():
        yield session
        return
    with ExitStack() as closing:
        token = _CURRENT.set(session := Session(closing))
        try:
            yield session
        finally:
            _CURRENT.reset(token)
        if session.failure:
            raise session.failure

"""Printing the queries that the engines run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from armwise.text import printable, without_passwords

_SHOWING = ContextVar("showing", default=False)


@contextmanager
def show_sql() -> Iterator[None]:
    """Within this block, print each query on standard error before it runs.

    Example:
        >>> with armwise.show_sql():
        ...     result = armwise.load("examples/checkout.toml").analyze()
    """
    token = _SHOWING.set(True)
    try:
        yield
    finally:
        _SHOWING.reset(token)


def shown(statement: str) -> str:
    """Print the statement if queries are being shown, and return it."""
    if _SHOWING.get():
        lines = without_passwords(statement).split("\n")
        print(*map(printable, lines), sep="\n", end=";\n\n", file=sys.stderr, flush=True)
    return statement

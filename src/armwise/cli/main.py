"""The command's entry. It imports nothing slow until it can hear Ctrl-C."""

from collections.abc import Sequence

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        from armwise.cli.running import run

        return run(arguments)
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None

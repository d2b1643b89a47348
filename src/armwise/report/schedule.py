"""A schedule in the terminal."""

from collections import Counter

from rich.text import Text

from armwise.report.terminal import Parts, figures_table, footnotes, text
from armwise.results.schedule import Windows
from armwise.text import counted

_SHOWN = 12
_TIME = "%Y-%m-%d %H:%M"


def parts(windows: Windows) -> Parts:
    schedule = windows.schedule
    regions = counted(len({window.region for window in schedule}), "region")
    size = f"{counted(len(schedule), 'window')} in {regions}"
    yield text(f"{windows.name}: {size}, balance {windows.balance}", "bold")
    yield text(f"{schedule[0].start:{_TIME}} to {schedule[-1].end:{_TIME}}, {windows.timezone}")
    arms = Counter(window.arm for window in schedule)
    yield text("; ".join(f"{arm}: {count:,}" for arm, count in sorted(arms.items())))
    yield Text()
    rows = [
        (w.region, text(f"{w.start:{_TIME}}"), text(f"{w.end:{_TIME}}"), text(w.arm))
        for w in schedule[:_SHOWN]
    ]
    yield figures_table(["Region", "Start", "End", "Arm"], rows)
    if len(schedule) > _SHOWN:
        yield from footnotes([f"These are the first {_SHOWN} windows."])

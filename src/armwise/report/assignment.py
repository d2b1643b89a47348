"""Assigned units in the terminal."""

from rich.text import Text

from armwise.report.terminal import Parts, figures_table, footnotes, text
from armwise.results.assignment import Assigned
from armwise.text import counted


def parts(assigned: Assigned) -> Parts:
    some = f"{assigned.enrolled:,} of " if assigned.enrolled < assigned.units else ""
    how = "within strata" if assigned.method == "stratified" else "by hash"
    yield text(f"{assigned.name}: {some}{counted(assigned.units, 'unit')} assigned {how}", "bold")
    yield Text()
    rows = [
        (
            f"{arm.arm} (held out)" if arm.held_out else arm.arm,
            f"{arm.units:,}",
            f"{arm.units / max(assigned.enrolled, 1):.1%}",
            f"{arm.share:.1%}",
        )
        for arm in assigned.arms
    ]
    yield figures_table(["Arm", "Units", "Share", "Planned"], rows)
    yield from footnotes(assigned.notes)

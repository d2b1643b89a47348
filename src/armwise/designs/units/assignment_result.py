"""How many of a list of units each arm got."""

from dataclasses import dataclass
from typing import Literal

from rich.text import Text

from armwise.designs.factorial.design_result import Alias, DesignArm
from armwise.render.terminal import Parts, figures_table, footnotes, text
from armwise.results.analysis import Record
from armwise.text import counted


@dataclass(frozen=True, kw_only=True)
class ArmUnits(DesignArm):
    units: int


@dataclass(frozen=True, kw_only=True)
class Assignments(Record):
    name: str
    method: Literal["hash", "stratified"]
    hash_version: int
    units: int  # distinct ones in the list
    enrolled: int
    arms: tuple[ArmUnits, ...]
    aliases: tuple[Alias, ...] = ()  # of a factorial design
    notes: tuple[str, ...]


def parts(assigned: Assignments) -> Parts:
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

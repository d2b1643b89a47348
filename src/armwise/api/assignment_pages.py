"""The pages of a factorial design and of assigned units."""

from armwise.designs.factorial.design_result import Design, DesignArm
from armwise.designs.units.assignment_result import Assignments
from armwise.render.charts.rows import Row, bars
from armwise.render.document import Chart, Page, Verdict
from armwise.render.terminal import Parts
from armwise.render.transcript import page_of
from armwise.text import counted

_MOST_ARMS = 70
_HOW = {
    "hash": "A unit's arm follows from its id and the experiment's name, so it never changes.",
    "stratified": "Units were put in arms at random within each stratum, to keep the arms alike.",
}


def design_page(design: Design, parts: Parts) -> Page:
    rows = [
        Row(
            _label(arm),
            arm.share,
            text=f"{arm.share:.1%}",
            tone="plain" if arm.held_out else "good",
        )
        for arm in design.arms
    ]
    caption = "The share of units that each arm should get."
    if any(arm.held_out for arm in design.arms):
        caption += " A hollow bar is held out: it runs only to test the model's predictions."
    words = (
        f"Launch these {counted(len(design.arms), 'arm')} to learn about all "
        f"{design.policies:,} policies."
    )
    method = (
        "A policy is one level of every factor. The arms are chosen so that each factor's effect "
        "can be told apart from the others', and the other policies can be predicted."
    )
    chart = _shares(rows, "Planned shares", caption)
    return page_of(parts, Verdict("Design", words), [chart], [method], lead="The arms")


def units_page(assigned: Assignments, parts: Parts) -> Page:
    rows = [
        Row(_label(arm), share, text=f"{share:.1%}", tone="good", limit=arm.share)
        for arm in assigned.arms
        for share in [arm.units / max(assigned.enrolled, 1)]
    ]
    caption = "Each bar is the share of units that an arm got, and the cross its planned share."
    words = (
        f"Assigned {counted(assigned.enrolled, 'unit')} to {counted(len(assigned.arms), 'arm')}."
    )
    chart, method = _shares(rows, "Units in each arm", caption), [_HOW[assigned.method]]
    return page_of(parts, Verdict("Assignment", words), [chart], method, lead="The arms")


def _label(arm: DesignArm) -> str:
    name = f"{arm.arm} (held out)" if arm.held_out else arm.arm
    return f"{name}: {', '.join(arm.levels.values())}" if arm.levels else name


def _shares(rows: list[Row], title: str, caption: str) -> Chart:
    if len(rows) > _MOST_ARMS:
        caption += f" These are the first {_MOST_ARMS} of {len(rows):,} arms."
    return Chart(title, caption, bars(rows[:_MOST_ARMS], "Share of units", share=True))

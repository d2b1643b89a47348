"""The page of a switchback's plan."""

from collections.abc import Iterator

from armwise.pages import plan as any_plan
from armwise.pages.charts.lines import MOST_SERIES, Frame, Series, points
from armwise.pages.content import Chart, Page, Table, Words
from armwise.report.switchback_plan import best_by_window
from armwise.report.terminal import Parts
from armwise.results.switchback_plan import SwitchbackSizing

_TOPIC, _AXIS = "Designs for …", "Length of a window"


def page(plan: SwitchbackSizing, parts: Parts) -> Page:
    found = any_plan.page(plan, parts, _charts(plan) if plan.designs else ())
    lead = found.sections[0].blocks
    if Words("[switchback]") in lead:
        at = lead.index(Words("[switchback]"))
        settings = slice(at, at + 1 + len(plan.settings))
        lines = (line.text for line in lead[settings] if isinstance(line, Words))
        lead[settings] = [Words("\n".join(lines), is_code=True)]
    # In the terminal, the sizes follow the designs without a heading of their own.
    for blocks in (section.blocks for section in found.sections[1:2] if plan.designs):
        if at := max(at for at, block in enumerate(blocks) if isinstance(block, Table)):
            lead += blocks[at:]
            del blocks[at:]
    return found


def _charts(plan: SwitchbackSizing) -> Iterator[Chart]:
    designs = sorted(best_by_window(plan).values(), key=lambda one: one.window_seconds)
    windows, x = [one.window for one in designs], range(len(designs))
    planned = (windows.index(plan.window), "this plan") if plan.window in windows else None
    series = [Series("noise", x, [one.std_error for one in designs])]
    caption = "Longer windows are fewer, which tends to mean more noise. "
    if plan.carryover is None:
        caption += "Shorter ones miss more of an effect that arrives late, as the next chart shows."
    else:
        own = [one.own_window for one in designs]
        series += [
            Series("bias", x, [abs(one.bias) if one else None for one in own]),
            Series("both", x, [one.total_error if one else None for one in own]),
        ]
        caption += (
            "Shorter ones let more of the effect spill into the next window, which is bias. The "
            "best length is where both together are lowest."
        )
    top = max(y or 0 for one in series for y in one.y) or 1
    frame = Frame(_AXIS, f"Error in {plan.design_metric}", x_rule=planned, view=(0, 1.08 * top))
    yield Chart(
        "Window length against error", caption, points(series, frame, names=windows), _TOPIC
    )
    late = [
        Series(f"{scenario.carryover} late", x, [one.scenarios[at].recovered for one in designs])
        for at, scenario in enumerate(designs[0].scenarios[:MOST_SERIES])
    ]
    if late:
        frame = Frame(
            _AXIS, "Share of the effect seen", y_share=True, x_rule=planned, view=(0, 1.04)
        )
        caption = (
            f"How much of an effect the test would see if {plan.carryover_share:.0%} of it arrived "
            "late. Choose a window that keeps this high for the delay that you expect."
        )
        draw = points(late, frame, names=windows)
        yield Chart("Window length against a late effect", caption, draw, _TOPIC)

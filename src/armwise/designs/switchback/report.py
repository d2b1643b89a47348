"""A switchback's schedule, and the outcomes of its units."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from rich.text import Text

from armwise.designs.switchback.result import (
    REGIONS_SHOWN,
    STRIP,
    Schedule,
    SwitchbackResult,
    UnitOutcomes,
    Window,
    windows_shown,
)
from armwise.render.charts.grid import grid
from armwise.render.charts.lines import MOST_SERIES, Frame, Series, histograms
from armwise.render.document import Chart, Page, Verdict, Words
from armwise.render.terminal import Parts, figures_table, footnotes, text
from armwise.render.transcript import page_of
from armwise.results.effect_charts import per_metric
from armwise.text import counted, natural_order

_METHOD = (
    "Each region's arm in each window was drawn at random, from the experiment's name and seed."
)


def schedule_page(windows: Schedule, parts: Parts) -> Page:
    schedule = windows.schedule
    arms = sorted(
        {w.arm for w in schedule}, key=lambda a: (a.lower() != "control", natural_order(a))
    )
    words = (
        f"Switch {counted(len({window.region for window in schedule}), 'region')} between "
        f"{counted(len(arms), 'arm')} as below, from {schedule[0].start:%Y-%m-%d} to "
        f"{schedule[-1].end:%Y-%m-%d}."
    )
    chart = _grid(schedule, len(schedule), arms, windows.timezone, "")
    page = page_of(parts, Verdict("Schedule", words), [chart], [], lead="The schedule")
    # The terminal's footnote is about its table.
    page.sections[0].blocks += [Words(note, is_aside=True) for note in page.method]
    return replace(page, method=[_METHOD])


def charts(analysis: SwitchbackResult) -> Iterator[Chart]:
    seen, arms = analysis.seen, [arm.arm for arm in analysis.arms]
    yield from per_metric(seen.metrics, lambda own: [_outcomes(own, arms)])
    yield _grid(seen.schedule, seen.units, arms, seen.timezone, "The schedule")


def _grid(
    schedule: Sequence[Window], total: int, arms: Sequence[str], timezone: str, topic: str
) -> Chart:
    by_region: dict[str, list[Window]] = {}
    for window in schedule:
        by_region.setdefault(window.region, []).append(window)
    regions = sorted(by_region, key=natural_order)[:REGIONS_SHOWN]
    # The busiest region sets the strips, so that all rows of a strip span the same time.
    busiest = max((by_region[region] for region in regions), key=len)
    starts = [window.start.timestamp() for window in busiest[STRIP::STRIP]]
    edges = [float("-inf"), *starts, float("inf")][: windows_shown(len(regions)) // STRIP + 1]
    strips = [
        [w for region in regions for w in by_region[region] if low <= w.start.timestamp() < high]
        for low, high in pairwise(edges)
    ]
    caption = "Each row is a region, and time runs to the right. The shade gives the arm"
    caption += ", and so does the height, which rises in the legend's order" * (len(arms) > 2)
    caption += ". It should look like noise, with no pattern by region or time of day."
    if (shown := sum(map(len, strips))) < total:
        caption += (
            f" These are {shown:,} of the {total:,} windows: the earliest, in "
            f"{counted(len(regions), 'region')}."
        )
    return Chart("Arms by region and time", caption, grid(strips, arms, timezone), topic, True)


def _outcomes(outcomes: UnitOutcomes, arms: Sequence[str]) -> Chart:
    series = [
        Series(arm, outcomes.bin_edges, [units / (sum(own) or 1) for units in own])
        for arm, own in zip(arms, outcomes.bin_units, strict=True)
    ]
    frame = Frame(f"{outcomes.metric} in one region and window", "Share of units", y_share=True)
    caption = (
        "A unit is one region in one window. An effect shifts an arm's outline sideways. These "
        "values are not adjusted, so they overlap even where the effect is clear. The outer bars "
        "include the extremes."
    )
    draw = histograms(series[:MOST_SERIES], frame)
    return Chart(f"{outcomes.metric} in each arm's units", caption, draw, outcomes.metric)


_SHOWN = 12
_TIME = "%Y-%m-%d %H:%M"


def parts(windows: Schedule) -> Parts:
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

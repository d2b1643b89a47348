"""A schedule, with a row for each region and time running across."""

from collections.abc import Sequence
from datetime import datetime, time, timedelta

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path

from armwise.render.charts import Grid, Span, canvas

_ROW, _TICKS = 15, 30
_FILLS = ("#cfd5de", *canvas.COLOURS)
_HOURS = (1, 3, 6, 12, 24, 48, 168, 336, 672, 1_344, 2_688, 8_736)


def draw_grid(figure: Figure, plot: Grid) -> None:
    strips, arms, timezone = plot.strips, plot.arms, plot.timezone
    regions = list(dict.fromkeys(window.region for strip in strips for window in strip))
    spans = [(min(w.start for w in own), max(w.end for w in own)) for own in strips]
    longest = max(end.timestamp() - start.timestamp() for start, end in spans)
    width, is_tall = canvas.width_of(figure), len(regions) > 25
    height = len(strips) * (_ROW * len(regions) + _TICKS * (1 + is_tall)) + 20
    figure.set_figheight(height / 72)
    labels = [canvas.shortened(region, min(width / 3, 170)) for region in regions]
    for at, (strip, (start, _)) in enumerate(zip(strips, spans, strict=True), 1):
        axes = figure.add_subplot(len(strips), 1, at)
        _cells(axes, strip, regions, arms, start.timestamp())
        axes.set(xlim=(0, longest), ylim=(len(regions), 0))
        axes.set_yticks([row + 0.5 for row in range(len(regions))], labels)
        axes.tick_params(axis="y", length=0, labelcolor=canvas.INK)
        axes.tick_params(top=is_tall, labeltop=is_tall)
        axes.spines["left"].set_visible(False)
        _time_ticks(axes, start, longest, int(width // 105))
    axes.set_xlabel(f"Time ({timezone})")
    entries: list[tuple[Artist, str]] = [
        (Patch(color=_FILLS[at % len(_FILLS)]), arm) for at, arm in enumerate(arms)
    ]
    canvas.legend(figure, entries)


def _cells(
    axes: Axes, strip: Sequence[Span], regions: Sequence[str], arms: Sequence[str], zero: float
) -> None:
    row_of = {region: row for row, region in enumerate(regions)}
    runs: dict[tuple[str, int], list[list[float]]] = {}
    for window in strip:
        own = runs.setdefault((window.arm, row_of[window.region]), [])
        start, end = window.start.timestamp() - zero, window.end.timestamp() - zero
        if own and own[-1][1] == start:
            own[-1][1] = end
        else:
            own.append([start, end])
    for at, arm in enumerate(arms):
        height = 0.84 * ((at + 1) / len(arms) if len(arms) > 2 else 1)
        boxes = [
            Path([(a, y), (b, y), (b, y - height), (a, y - height), (a, y)], closed=True)
            for row in range(len(regions))
            for y in [row + 0.92]
            for a, b in runs.get((arm, row), ())
        ]
        if boxes:
            shape, fill = Path.make_compound_path(*boxes), _FILLS[at % len(_FILLS)]
            axes.add_artist(PathPatch(shape, facecolor=fill, linewidth=0, in_layout=False))


def _time_ticks(axes: Axes, start: datetime, seconds: float, most: int) -> None:
    hours = next((hours for hours in _HOURS if seconds / 3_600 / hours <= most + 0.5), _HOURS[-1])
    midnight = datetime.combine(start, time(), start.tzinfo)
    steps = range(int((seconds / 3_600 + 24) // hours) + 2)
    times = {
        offset: moment
        for moment in (midnight + timedelta(hours=hours * step) for step in steps)
        if 0 <= (offset := moment.timestamp() - start.timestamp()) < seconds
    } or {0.0: start}
    labels = [f"{moment:%H:%M}" if moment.hour else f"{moment:%d %b}" for moment in times.values()]
    axes.set_xticks(list(times), labels)

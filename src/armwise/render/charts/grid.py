"""A schedule, with a row for each region and time running across."""

# matplotlib.dates has no annotations.
# mypy: allow-untyped-calls

from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path

from armwise.render.charts import Grid, Span, canvas

_ROW, _TICKS = 15, 30
_FILLS = ("#cfd5de", *canvas.COLOURS)


def draw_grid(figure: Figure, plot: Grid) -> None:
    strips, arms, timezone = plot.strips, plot.arms, plot.timezone
    regions = list(dict.fromkeys(window.region for strip in strips for window in strip))
    spans = [(min(w.start for w in own), max(w.end for w in own)) for own in strips]
    longest = max(date2num(end) - date2num(start) for start, end in spans)
    width, is_tall = canvas.width_of(figure), len(regions) > 25
    height = len(strips) * (_ROW * len(regions) + _TICKS * (1 + is_tall)) + 20
    figure.set_figheight(height / 72)
    labels = [canvas.shortened(region, min(width / 3, 170)) for region in regions]
    for at, (strip, (start, _)) in enumerate(zip(strips, spans, strict=True), 1):
        axes = figure.add_subplot(len(strips), 1, at)
        _cells(axes, strip, regions, arms)
        axes.set(xlim=(date2num(start), date2num(start) + longest), ylim=(len(regions), 0))
        axes.set_yticks([row + 0.5 for row in range(len(regions))], labels)
        axes.tick_params(axis="y", length=0, labelcolor=canvas.INK)
        axes.tick_params(top=is_tall, labeltop=is_tall)
        axes.spines["left"].set_visible(False)
        canvas.date_ticks(axes.xaxis, width, start.tzinfo, hours=True)
    axes.set_xlabel(f"Time ({timezone})")
    entries: list[tuple[Artist, str]] = [
        (Patch(color=_FILLS[at % len(_FILLS)]), arm) for at, arm in enumerate(arms)
    ]
    canvas.legend(figure, entries)


def _cells(axes: Axes, strip: Sequence[Span], regions: Sequence[str], arms: Sequence[str]) -> None:
    row_of = {region: row for row, region in enumerate(regions)}
    runs: dict[tuple[str, int], list[list[float]]] = {}
    for window in strip:
        own = runs.setdefault((window.arm, row_of[window.region]), [])
        start, end = date2num([window.start, window.end])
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

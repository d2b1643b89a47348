"""An analysis as text that fits 80 columns."""

import io
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from armwise.results import figures
from armwise.results.records import Analysis, Effect
from armwise.text import counted, printable

WIDTH = 80
_FINDINGS = {
    "better": ("better", "green"),
    "worse": ("worse", "red"),
    "within_margin": ("in margin", "green"),
    "unclear": ("unclear", ""),
    "constant": ("constant", "dim"),
    "no_estimate": ("no result", "dim"),
}
_STYLES = {
    "ship": "green",
    "do_not_ship": "red",
    "no_clear_answer": "yellow",
    "do_not_trust": "red",
    "pass": "green",
    "warn": "yellow",
    "fail": "bold red",
}


def show(analysis: Analysis) -> None:
    Console(width=WIDTH).print(Group(*_parts(analysis)))


def as_text(analysis: Analysis) -> str:
    page = io.StringIO()
    console = Console(file=page, width=WIDTH, color_system=None, force_jupyter=False)
    console.print(Group(*_parts(analysis)))
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines())


def _text(words: str, style: str = "") -> Text:
    # A Text is never read as markup, so a label like [red] stays a label.
    return Text(printable(words), style, overflow="fold")


def _indented(part: RenderableType) -> Padding:
    return Padding(part, (0, 0, 0, 2), expand=False)


def _parts(analysis: Analysis) -> Iterator[RenderableType]:
    size = counted(analysis.units, "unit")
    if analysis.rows != analysis.units:
        size += f" in {counted(analysis.rows, 'row')}"
    yield _text(f"{analysis.name}: A/B test, {size}, method {analysis.method}", "bold")
    yield _text("; ".join(f"{arm.arm}: {arm.units:,}" for arm in analysis.arms))
    yield Text()
    yield _text(analysis.verdict, f"bold {_STYLES[analysis.decision]}")
    for _, effects in groupby(analysis.effects, key=lambda effect: effect.metric):
        yield Text()
        yield from _metric(list(effects), analysis)
    yield Text()
    yield _text("Checks", "bold")
    checks = Table.grid(padding=(0, 2))
    for check in analysis.checks:
        checks.add_row(
            _text(check.status, _STYLES[check.status]), _text(check.name), _text(check.message)
        )
    checks.columns[0].no_wrap = checks.columns[1].no_wrap = True
    yield _indented(checks)
    notes = list(analysis.notes)
    if any(effect.p_adjusted != effect.p_value for effect in analysis.effects):
        notes.append("p-values allow for the number of comparisons; each interval stands alone.")
    if notes:
        yield Text()
        yield from (_text(note, "dim") for note in notes)


def _metric(effects: Sequence[Effect], analysis: Analysis) -> Iterator[RenderableType]:
    first = effects[0]
    about = [first.role, f"{first.better} is better"]
    about += [] if first.margin is None else [f"margin {first.margin:g}"]
    yield Text.assemble(_text(first.metric, "bold"), f" ({', '.join(about)})")

    # Rarely, an arm too small for some covariate leaves the control a second adjusted value.
    shown = next((effect for effect in effects if effect.estimate is not None), first)
    precision = min(filter(None, map(figures.precision_of, effects)), default=0.0)
    rows = [[analysis.control, _value(shown.control_value, precision), "", "", "", ""]]
    rows += [_row(effect, precision) for effect in effects]
    titles = ["Arm", "Value", "Change", f"{100 * (1 - analysis.alpha):g}% interval", "p", "Result"]
    styles = ["", *(_FINDINGS[effect.finding][1] for effect in effects)]
    table = Table(box=None, padding=(0, 1), pad_edge=False, header_style="dim")
    for title in titles:
        table.add_column(title, justify="left" if title in ("Arm", "Result") else "right")
    for (label, *numbers, result), style in zip(rows, styles, strict=True):
        table.add_row(
            _text(label), *(Text(cell, overflow="fold") for cell in numbers), Text(result, style)
        )
    # Numbers keep their width, and the arm's name folds into what is left.
    widths = [
        max(len(line) for row in [titles, *rows] for line in row[i].split("\n"))
        for i in range(1, 6)
    ]
    table.columns[0].max_width = max(WIDTH - 2 - sum(widths) - 2 * len(widths), 8)
    yield _indented(table)
    yield from (_indented(_text(note, "dim")) for note in _notes(effects))


def _value(value: float | None, precision: float) -> str:
    if value is None:
        return "-"
    return figures.amount(value, precision) if precision else f"{value:,.10g}"


def _row(effect: Effect, precision: float) -> list[str]:
    start = [effect.arm, _value(effect.arm_value, precision)]
    result = _FINDINGS[effect.finding][0]
    if effect.estimate is None or effect.p_adjusted is None:
        return [*start, "-", "-", "-", result]
    change = figures.change(effect, effect.estimate)
    ends = (effect.ci_low, effect.ci_high)
    interval = " to ".join(figures.change(effect, end or 0.0) for end in ends)
    if figures.has_lift(effect):
        lifts = (effect.lift, effect.lift_low, effect.lift_high)
        lift, low, high = (figures.lift(effect, share or 0.0) for share in lifts)
        change, interval = f"{change}\n{lift}", f"{interval}\n{low} to {high}"
    return [*start, change, interval, figures.p_text(effect.p_adjusted), result]


def _notes(effects: Sequence[Effect]) -> Iterator[str]:
    saved = [effect.traffic_saved for effect in effects if effect.traffic_saved is not None]
    if saved:
        yield _traffic_saved(min(saved), max(saved))
    by_note: dict[str, list[str]] = {}
    for effect in effects:
        if effect.note:
            by_note.setdefault(effect.note, []).append(effect.arm)
    for note, arms in by_note.items():
        yield note if len(arms) == len(effects) else f"{', '.join(arms)}: {note}"


def _traffic_saved(least: float, most: float) -> str:
    shares = " to ".join(dict.fromkeys(f"{100 * share:z.1f}%" for share in (least, most)))
    if most < 0.0005:
        return f"Adjustment saved no traffic here (variance removed: {shares})."
    return f"Adjustment removed {shares} of the variance, which saves that share of the traffic."

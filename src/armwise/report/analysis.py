"""An analysis in the terminal."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.table import Table
from rich.text import Text

from armwise.report.terminal import Parts, figures_table, footnotes, indented, remarks, text
from armwise.results import figures
from armwise.results.records import Analysis, Effect, SwitchbackEffect
from armwise.text import counted, joined

_DESIGNS = {"ab": "A/B test", "switchback": "switchback"}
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


def parts(analysis: Analysis) -> Parts:
    size = counted(analysis.units, "unit")
    if analysis.rows != analysis.units:
        size += f" in {counted(analysis.rows, 'row')}"
    method = "all methods" if analysis.method == "all" else f"method {analysis.method}"
    yield text(f"{analysis.name}: {_DESIGNS[analysis.design]}, {size}, {method}", "bold")
    yield text("; ".join(f"{arm.arm}: {arm.units:,}" for arm in analysis.arms))
    yield Text()
    yield text(analysis.verdict, f"bold {_STYLES[analysis.decision]}")
    for _, effects in groupby(analysis.effects, key=lambda effect: effect.metric):
        yield Text()
        yield from _metric(list(effects), analysis)
    yield Text()
    yield text("Checks", "bold")
    checks = Table.grid(padding=(0, 2))
    for check in analysis.checks:
        status = text(check.status, _STYLES[check.status])
        checks.add_row(status, text(check.name), text(check.message))
    checks.columns[0].no_wrap = checks.columns[1].no_wrap = True
    yield indented(checks)
    notes = list(analysis.notes)
    if analysis.method == "all":
        notes.append(
            "The verdict is the default method's. Choosing a method by its result is unsafe."
        )
    if any(effect.p_adjusted != effect.p_value for effect in analysis.effects):
        notes.append("p-values allow for the number of comparisons; each interval stands alone.")
    yield from footnotes(notes)


def _metric(effects: Sequence[Effect], analysis: Analysis) -> Parts:
    first = effects[0]
    about = [first.role, f"{first.better} is better"]
    about += [] if first.margin is None else [f"margin {first.margin:g}"]
    yield Text.assemble(text(first.metric, "bold"), f" ({', '.join(about)})")
    titles = ["Change", f"{100 * (1 - analysis.alpha):g}% interval", "p", "Result"]
    if analysis.method == "all":
        for arm in analysis.arms[1:]:
            own = [effect for effect in effects if effect.arm == arm.arm]
            yield indented(text(f"{arm.arm} against {analysis.control}"))
            rows = [[effect.method, *_cells(effect, with_lift=False)] for effect in own]
            yield figures_table(["Method", *titles], rows)
    else:
        # Rarely, an arm too small for some covariate leaves the control a second adjusted value.
        shown = next((effect for effect in effects if effect.estimate is not None), first)
        scales = (figures.precision_of(effect) or abs(effect.estimate or 0) for effect in effects)
        precision = min(filter(None, scales), default=0.0)
        rows = [[analysis.control, _value(shown.control_value, precision), "", "", "", ""]]
        rows += [
            [e.arm, _value(e.arm_value, precision), *_cells(e, with_lift=True)] for e in effects
        ]
        yield figures_table(["Arm", "Value", *titles], rows)
    yield from remarks(_notes(effects))


def _value(value: float | None, precision: float) -> str:
    if value is None:
        return "-"
    return figures.amount(value, precision) if precision else f"{value:,.10g}"


def _cells(effect: Effect, with_lift: bool) -> list[str | Text]:
    change = "-" if effect.estimate is None else figures.change(effect, effect.estimate)
    interval = "-"
    if effect.ci_low is not None and effect.ci_high is not None:
        interval = " to ".join(figures.change(effect, x) for x in (effect.ci_low, effect.ci_high))
    if with_lift and figures.has_lift(effect):
        lifts = (effect.lift, effect.lift_low, effect.lift_high)
        lift, low, high = (figures.lift(effect, share or 0.0) for share in lifts)
        change, interval = f"{change}\n{lift}", f"{interval}\n{low} to {high}"
    p = "-" if effect.p_adjusted is None else figures.p_text(effect.p_adjusted)
    return [change, interval, p, Text(*_FINDINGS[effect.finding])]


def _notes(effects: Sequence[Effect]) -> Iterator[str]:
    """Each remark once, and whose it is unless it holds for all."""
    saved = [effect.traffic_saved for effect in effects if effect.traffic_saved is not None]
    if saved:
        yield _traffic_saved(min(saved), max(saved))
    owners: dict[str, list[Effect]] = {}
    for effect in effects:
        for note in filter(None, [*_switchback_notes(effect), effect.note]):
            owners.setdefault(note, []).append(effect)
    for note, own in owners.items():
        labels = []
        for key in ("method", "arm"):
            mine = dict.fromkeys(getattr(effect, key) for effect in own)
            if len(mine) < len({getattr(effect, key) for effect in effects}):
                labels.append(joined(mine))
        yield f"{', '.join(labels)}: {note}" if labels else note


def _switchback_notes(effect: Effect) -> Iterator[str]:
    if not isinstance(effect, SwitchbackEffect) or effect.std_error is None:
        return
    yield f"Estimated {effect.estimand}."
    if effect.with_carryover:
        yield f"With carryover added, {figures.with_interval(figures.as_total(effect))}."
    if effect.unit_variance is not None and effect.row_variance is not None:
        units = "units" if effect.arm_unit_variance is None else "control units"
        yield (
            f"The variance is {effect.unit_variance:.4g} between {units} and "
            f"{effect.row_variance:.4g} between their rows, an ICC of {effect.icc:.3f}."
        )
    if effect.arm_unit_variance is not None:
        yield f"Between units it is {effect.arm_unit_variance:.4g} in this arm."
    for model in effect.models[1:]:
        fits = "fits better" if (model.p_value or 0) < 0.05 else "does not fit clearly better"
        yield f"Adding {model.model} {fits} ({figures.p_phrase(model.p_value or 0)})."
    if effect.effect_spread is not None:
        yield f"Across regions the effect has the standard deviation {effect.effect_spread:.3g}."


def _traffic_saved(least: float, most: float) -> str:
    shares = " to ".join(dict.fromkeys(f"{100 * share:z.1f}%" for share in (least, most)))
    if most < 0.0005:
        return f"Adjustment saved no traffic here (variance removed: {shares})."
    return f"Adjustment removed {shares} of the variance, which saves that share of the traffic."

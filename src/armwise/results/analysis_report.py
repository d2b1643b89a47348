"""An analysis in the terminal."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from armwise.policy.result import RuleGain
from armwise.render.terminal import STYLES, Parts, figures_table, footnotes, indented, remarks, text
from armwise.results import figures
from armwise.results.analysis import Check, Effect, Result, Segment, SwitchbackEffect
from armwise.text import counted, joined

_DESIGNS = {"ab": "A/B test", "switchback": "switchback", "factorial": "factorial"}
FINDINGS = {"within_margin": "in margin", "no_estimate": "no result"}


def parts(analysis: Result) -> Parts:
    yield from opening(analysis, "; ".join(f"{arm.arm}: {arm.units:,}" for arm in analysis.arms))
    for _, effects in groupby(analysis.effects, key=lambda effect: effect.metric):
        yield Text()
        yield from _metric(list(effects), analysis)
    yield from closing(analysis)


def opening(analysis: Result, about_arms: str) -> Parts:
    size = counted(analysis.units, "unit")
    if analysis.rows != analysis.units:
        size += f" in {counted(analysis.rows, 'row')}"
    method = "all methods" if analysis.method == "all" else f"method {analysis.method}"
    method += ", sequential" * analysis.sequential
    yield text(f"{analysis.name}: {_DESIGNS[analysis.design]}, {size}, {method}", "bold")
    yield text(about_arms)
    yield Text()
    yield text(analysis.verdict, f"bold {STYLES[analysis.decision]}")


def closing(analysis: Result) -> Parts:
    yield from _segments(analysis)
    yield from _phases(analysis)
    yield from checks_table(analysis.checks)
    notes = list(analysis.notes)
    if analysis.method == "all":
        notes.append(
            "The verdict is the default method's. Choosing a method by its result is unsafe."
        )
    if any(effect.p_adjusted != effect.p_value for effect in analysis.effects):
        notes.append("p-values allow for the number of comparisons; each interval stands alone.")
    yield from footnotes(notes)


def checks_table(checks: Sequence[Check]) -> Parts:
    yield Text()
    yield text("Checks", "bold")
    table = Table.grid(padding=(0, 2))
    for check in checks:
        status = text(check.status, STYLES[check.status])
        table.add_row(status, text(check.name), text(check.message))
    table.columns[0].no_wrap = table.columns[1].no_wrap = True
    yield indented(table)


def heading(effect: Effect | RuleGain) -> Text:
    about = [effect.role, f"{effect.better} is better"]
    about += [] if effect.margin is None else [f"margin {effect.margin:g}"]
    return Text.assemble(text(effect.metric, "bold"), f" ({', '.join(about)})")


def effect_titles(alpha: float) -> list[str]:
    return ["Change", f"{figures.level(alpha)} interval", "p", "Result"]


class Breakdown(NamedTuple):
    """One effect in every level of a segment."""

    title: str
    rows: list[tuple[Segment, Effect]]
    p_value: float | None
    differs: bool


def breakdowns(analysis: Result) -> Iterator[Breakdown]:
    """Primary metrics and whatever differs among segments; the JSON has the rest."""
    tests = {(t.segment, t.metric, t.arm): t.p_adjusted for t in analysis.segment_tests}
    for name, group in groupby(analysis.segments, key=lambda segment: segment.segment):
        levels = list(group)
        for alike in zip(*(level.effects for level in levels), strict=True):
            first, p = alike[0], tests.get((name, alike[0].metric, alike[0].arm))
            differs = p is not None and p < analysis.alpha
            if differs or (first.role == "primary" and analysis.design != "factorial"):
                rows = list(zip(levels, alike, strict=True))
                yield Breakdown(f"{first.metric} by {name}", rows, p, differs)


def _segments(analysis: Result) -> Parts:
    for title, levels, p, differs in breakdowns(analysis):
        first, effect = levels[0]
        yield Text()
        yield Text.assemble(text(title, "bold"), text(f" ({effect.arm})"))
        rows = [
            [level.level or "(blank)", f"{level.units:,}", *effect_cells(own, False)]
            for level, own in levels
        ]
        yield figures_table(["Segment", "Units", *effect_titles(analysis.alpha)], rows)
        if p is not None:
            finding = "differs" if differs else "does not clearly differ"
            yield from remarks(
                [f"The effect {finding} by {first.segment} ({figures.p_phrase(p)})."]
            )


def _phases(analysis: Result) -> Parts:
    for alike in zip(*(phase.effects for phase in analysis.phases), strict=True):
        if alike[0].role == "primary":
            yield Text()
            yield Text.assemble(
                text(f"{alike[0].metric} by phase", "bold"), text(f" ({alike[0].arm})")
            )
            rows = [
                [
                    f"{phase.start:%Y-%m-%d %H:%M}" if phase.start else "the start",
                    f"{sum(arm.units for arm in phase.arms):,}",
                    *effect_cells(effect, False),
                ]
                for phase, effect in zip(analysis.phases, alike, strict=True)
            ]
            yield figures_table(["From", "Units", *effect_titles(analysis.alpha)], rows)


def _metric(effects: Sequence[Effect], analysis: Result) -> Parts:
    first, titles = effects[0], effect_titles(analysis.alpha)
    yield heading(first)
    if analysis.method == "all":
        for arm in analysis.arms[1:]:
            own = [effect for effect in effects if effect.arm == arm.arm]
            yield indented(text(f"{arm.arm} against {analysis.control}"))
            rows = [[effect.method, *effect_cells(effect, with_lift=False)] for effect in own]
            yield figures_table(["Method", *titles], rows)
    else:
        # Rarely, an arm too small for some covariate leaves the control a second adjusted value.
        shown = next((effect for effect in effects if effect.estimate is not None), first)
        scales = (figures.precision_of(effect) or abs(effect.estimate or 0) for effect in effects)
        precision = min(filter(None, scales), default=0.0)
        rows = [[analysis.control, value_text(shown.control_value, precision), "", "", "", ""]]
        rows += [
            [e.arm, value_text(e.arm_value, precision), *effect_cells(e, with_lift=True)]
            for e in effects
        ]
        yield figures_table(["Arm", "Value", *titles], rows)
    yield from remarks([*effect_notes(effects), *_chances(effects, analysis)])


def value_text(value: float | None, precision: float) -> str:
    if value is None:
        return "-"
    return figures.amount(value, precision) if precision else f"{value:,.10g}"


def effect_cells(effect: Effect, with_lift: bool) -> list[str | Text]:
    change = "-" if effect.estimate is None else figures.change(effect, effect.estimate)
    interval = "-"
    if effect.ci_low is not None and effect.ci_high is not None:
        interval = " to ".join(figures.change(effect, x) for x in (effect.ci_low, effect.ci_high))
    if with_lift and figures.has_lift(effect):
        lifts = (effect.lift, effect.lift_low, effect.lift_high)
        lift, low, high = (figures.lift(effect, share or 0.0) for share in lifts)
        change, interval = f"{change}\n{lift}", f"{interval}\n{low} to {high}"
    p = "-" if effect.p_adjusted is None else figures.p_text(effect.p_adjusted)
    return [
        change,
        interval,
        p,
        Text(FINDINGS.get(effect.finding, effect.finding), STYLES[effect.finding]),
    ]


def _chances(effects: Sequence[Effect], analysis: Result) -> Iterator[str]:
    for effect in effects:
        chance, loss = effect.chance_to_beat_control, effect.expected_loss
        is_shown = effect.role == "primary" and effect.method == analysis.method
        if is_shown and chance is not None and loss is not None:
            percent = "over 99.9%" if chance > 0.999 else f"{max(chance, 0.001):.1%}"
            percent = f"under {percent}" if chance < 0.001 else percent
            size = figures.amount(loss, figures.precision_of(effect) / 10)
            yield (
                f"Chance that {effect.arm} is better: {percent}; expected loss {size} "
                f"(prior: {analysis.prior})."
            )


def effect_notes(effects: Sequence[Effect]) -> Iterator[str]:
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

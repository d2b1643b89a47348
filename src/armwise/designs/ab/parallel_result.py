"""What the analysis of several tests on the same units returns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from rich.text import Text

from armwise.render.charts.lines import Frame, Series, points
from armwise.render.document import Chart, Page, Section, Verdict, Words
from armwise.render.terminal import Parts, figures_table, remarks, text
from armwise.render.transcript import page_of
from armwise.results import analysis_page, analysis_report
from armwise.results.analysis import Check, Result
from armwise.results.base import BaseResult, Rows, Tables
from armwise.results.effect_charts import per_metric
from armwise.results.figures import amount, p_phrase
from armwise.text import joined


@dataclass(frozen=True, kw_only=True)
class Cell:
    """The units that are in one arm of each of two tests."""

    first_arm: str
    second_arm: str
    units: int
    value: float | None
    ci_low: float | None
    ci_high: float | None


@dataclass(frozen=True, kw_only=True)
class Interaction:
    first: str
    second: str
    metric: str
    units: int
    df: int | None
    p_value: float | None
    p_adjusted: float | None = None
    cells: tuple[Cell, ...]
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class ParallelResult(BaseResult):
    verdict: str
    experiments: tuple[Result, ...]
    interactions: tuple[Interaction, ...]
    checks: tuple[Check, ...]

    _tables: ClassVar[Tables] = {
        "cells": Rows("interactions.cells", "first second metric"),
        "interactions": Rows("interactions"),
        "effects": Rows("experiments.effects", "name"),
        "checks": Rows("checks"),
    }


def parts(together: ParallelResult) -> Parts:
    for experiment in together.experiments:
        yield from analysis_report.parts(experiment)
        yield Text()
    yield text("Interactions", "bold")
    for interaction in together.interactions:
        yield Text()
        yield text(f"{interaction.metric} by {interaction.first} and {interaction.second}")
        if interaction.cells:
            yield figures_table(["Arms", "Units", "Value", "Interval"], _rows(interaction))
        p_value = interaction.p_adjusted
        yield from remarks([interaction.note or f"Test of interaction: {p_phrase(p_value or 0)}."])
    if not together.interactions:
        yield from remarks(check.message for check in together.checks)


def _rows(interaction: Interaction) -> list[list[str]]:
    precision = min(
        ((c.ci_high or 0) - (c.ci_low or 0)) / 2 for c in interaction.cells if c.units > 1
    )
    rows = []
    for cell in interaction.cells:
        value, low, high = (
            "-" if figure is None else amount(figure, precision)
            for figure in (cell.value, cell.ci_low, cell.ci_high)
        )
        arms = f"{cell.first_arm}, {cell.second_arm}"
        rows.append([arms, f"{cell.units:,}", value, f"{low} to {high}"])
    return rows


def page(together: ParallelResult) -> Page:
    tests = {
        one.name: analysis_page.page(one, analysis_report.parts(one))
        for one in together.experiments
    }
    checks = [
        replace(check, name=f"{check.name} ({name})")
        for name, own in tests.items()
        for check in own.checks
        if check not in together.checks
    ]
    checks += together.checks
    statuses = {check.status for check in checks}
    words = together.verdict
    for one in together.experiments:
        words = words.replace(f" {one.name}: {one.verdict}", f"\n{one.name}: {one.verdict}")
    verdict = Verdict(
        "Verdict",
        words,
        "bad" if "fail" in statuses else "caution" if "warn" in statuses else "plain",
    )
    charts = per_metric([one for one in together.interactions if one.cells], _interaction)
    method = dict.fromkeys(line for own in tests.values() for line in own.method)
    shown = parts(replace(together, experiments=()))
    crossed = page_of(shown, verdict, charts, list(method), checks, "Interactions")
    sections = []
    for name, own in tests.items():
        about = [Words(line, is_aside=True) for line in (own.title, *own.about)]
        sections.append(Section(name, blocks=[Words(own.verdict.words), *about]))
        sections += [replace(one, title=f"{name}: {one.title}") for one in own.sections]
    title = f"{joined(tests)}: tests on the same units"
    return replace(crossed, title=title, sections=[*crossed.sections, *sections])


def _interaction(interaction: Interaction) -> Iterator[Chart]:
    arms = list(dict.fromkeys(cell.first_arm for cell in interaction.cells))
    series = [
        Series(
            f"{interaction.second}: {arm}",
            [arms.index(cell.first_arm) for cell in own],
            [cell.value for cell in own],
            [cell.ci_low for cell in own],
            [cell.ci_high for cell in own],
        )
        for arm in dict.fromkeys(cell.second_arm for cell in interaction.cells)
        for own in [[cell for cell in interaction.cells if cell.second_arm == arm]]
    ]
    caption = (
        "Each mark is a pair of arms, with its interval. Parallel lines mean that the tests' "
        "effects add up. Lines that spread or cross by more than the intervals allow mean that "
        "one test changes the other's effect."
    )
    frame = Frame(f"Arm of {interaction.first}", f"{interaction.metric}, in its own units")
    title = f"{interaction.metric} by {interaction.first} and {interaction.second}"
    yield Chart(title, caption, points(series, frame, names=arms))

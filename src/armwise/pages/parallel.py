"""The page of several tests on the same units."""

from collections.abc import Iterator
from dataclasses import replace

from armwise.pages import analysis
from armwise.pages.charts.lines import Frame, Series, points
from armwise.pages.content import Chart, Page, Section, Verdict, Words
from armwise.pages.transcript import page_of
from armwise.pages.wording import per_metric
from armwise.report import analysis as analysis_report
from armwise.report import parallel as report
from armwise.results.parallel import Interaction, Together
from armwise.text import joined


def page(together: Together) -> Page:
    tests = {
        one.name: analysis.page(one, analysis_report.parts(one)) for one in together.experiments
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
    parts = report.parts(replace(together, experiments=()))
    crossed = page_of(parts, verdict, charts, list(method), checks, "Interactions")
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

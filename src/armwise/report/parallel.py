"""Several tests and their interactions in the terminal."""

from rich.text import Text

from armwise.report import analysis
from armwise.report.terminal import Parts, figures_table, remarks, text
from armwise.results.figures import amount, p_phrase
from armwise.results.parallel import Interaction, Together


def parts(together: Together) -> Parts:
    for experiment in together.experiments:
        yield from analysis.parts(experiment)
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

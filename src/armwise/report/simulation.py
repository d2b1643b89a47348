"""A simulation in the terminal."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.text import Text

from armwise.report.terminal import Parts, figures_table, footnotes, remarks, text
from armwise.results.figures import amount_or_dash
from armwise.results.scores import Score, Scores
from armwise.text import counted, joined, quoted

_TITLES = ["Method", "False\npositives", "Power", "Bias", "Coverage", "Std dev", "Time"]

_DESIGNS = {"ab": "A/B tests", "factorial": "factorial tests", "switchback": "switchbacks"}


def parts(scores: Scores) -> Parts:
    size, is_switchback = counted(scores.units, "unit"), scores.days is not None
    if scores.days is not None:
        size = f"{counted(scores.days, 'day')} of history, {size}, balance {scores.balance}"
    elif scores.arm:
        size += f"; {quoted(scores.arm)} against the control"
    yield text(f"{scores.name}: {scores.runs:,} simulated {_DESIGNS[scores.design]}", "bold")
    yield text(size)
    for title, group in groupby(scores.methods, key=lambda score: score.topic):
        own = list(group)
        effect = own[0].effect
        about = f"effect {effect:+g}, {scores.shape}" if effect else "no effect injected"
        yield Text()
        yield Text.assemble(text(title, "bold"), f" ({about})")
        precision = min((score.std_dev for score in own if score.std_dev), default=0.0)
        yield figures_table(_TITLES, [_row(score, precision) for score in own])
        yield from remarks(_notes(own, scores.alpha))
    error = math.sqrt(scores.alpha * (1 - scores.alpha) / scores.runs)
    legend = (
        f"False positives should be {100 * scores.alpha:g}%, give or take a Monte Carlo error of "
        f"{100 * error:.1f} points. Half the standard deviation means a quarter of the days. "
    )
    legend += "Bias and coverage refer to the effect per row; time" if is_switchback else "Time"
    legend += " is relative to the default."
    yield from footnotes([*scores.notes, legend])


def _row(score: Score, precision: float) -> list[str]:
    def share(value: float | None) -> str:
        return "-" if value is None else f"{value:.1%}"

    time = "-" if score.relative_time is None else f"{score.relative_time:.2f}x"
    rates = share(score.false_positive_rate), share(score.power)
    return [
        score.method,
        *rates,
        amount_or_dash(score.bias, precision, "+"),
        share(score.coverage),
        amount_or_dash(score.std_dev, precision),
        time,
    ]


def _notes(scores: Sequence[Score], alpha: float) -> Iterator[str]:
    def misses(score: Score, rate: float) -> bool:
        return rate > alpha + 3 * math.sqrt(alpha * (1 - alpha) / score.runs)

    ran = [score for score in scores if score.runs]
    invalid = [score for score in ran if misses(score, score.false_positive_rate or 0)]
    off = [s for s in ran if s not in invalid and misses(s, 1 - (s.coverage or 0))]
    if invalid:
        yield f"Too many false positives on this history: {joined(s.method for s in invalid)}."
    if off:
        yield f"Intervals miss this effect too often: {joined(s.method for s in off)}."
    yield from dict.fromkeys(score.note for score in scores if score.note)

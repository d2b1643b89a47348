"""The planned design in words, and as lines for the experiment file."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta

from armwise.planning.switchback.designs import Design, own_design
from armwise.planning.switchback.questions import WindowQuestion
from armwise.results.figures import amount
from armwise.results.switchback_plan import CandidateDesign
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.times import written

_TO_STATE = (
    "To have a design recommended, state under [planning] how long an arm goes on acting after a "
    'switch, such as carryover = "30m". How long an order or a trip lasts is a fair guess.'
)
_MUCH_MISSED = 0.9


def settings_of(
    spec: ExperimentSpec, design: Design, days: int, start: date | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The lines for [switchback], and the keys among them that the file sets otherwise."""
    own, settings = own_design(spec), spec.switchback
    lines = [
        f'window = "{written(design.window)}"',
        f'burn_in = "{written(design.burn_in)}"',
        f'balance = "{design.balance}"',
        *([f"start = {start}"] if start and not settings.start else []),
        f"days = {days}",
    ]
    keys = [key for key in vars(design) if own and getattr(own, key) != getattr(design, key)]
    return tuple(lines), (*keys, *["days"] * (settings.days not in (None, days)))


def advice_of(
    spec: ExperimentSpec,
    design: Design,
    lead: WindowQuestion,
    candidates: Sequence[CandidateDesign],
) -> str:
    carryover = spec.planning.carryover
    if carryover is None:
        shorter = " Shorter windows look more precise, but miss more of an effect that does not."
        return (
            f"The plan is for the file's own design: {design}. It assumes that an effect starts "
            f"and stops at once.{shorter if candidates else ''} "
            f"{_TO_STATE}{'' if candidates else ' It needs data.history too.'}"
        )
    late = f"{spec.planning.carryover_share:.0%} of an effect arriving {written(carryover)} late"
    late = f"With {late}" if carryover > timedelta(0) else "Without any carryover"
    if not candidates:
        return (
            f"{late}, the file's design recovers {lead.recovered:.0%} of the effect, which the "
            "plan allows for. To have other designs compared, set data.history."
        )
    return " ".join([f"{late}, use {design}.", *_reasons(candidates)])


def _reasons(candidates: Sequence[CandidateDesign]) -> Iterator[str]:
    planned = next(one for one in candidates if one.planned)
    own = next((one for one in candidates if one.in_file), None)
    found, total = planned.own_window, planned.with_carryover
    assert found is not None
    yield (
        f"That recovers {found.recovered:.0%} of the effect, with an error of "
        f"{_figure(found.total_error)} from bias and noise together."
    )
    if own is planned:
        yield "It is the file's own design, and no other is clearly better."
    elif own and own.own_window:
        yield (
            f"The file's design differs: it recovers {own.own_window.recovered:.0%}, with an error "
            f"of {_figure(own.own_window.total_error)}."
        )
    if total and found.recovered < _MUCH_MISSED:
        yield (
            f"The effect with carryover added, which analyze also gives, recovers "
            f"{min(total.recovered, 1):.0%} with an error of {_figure(total.total_error)}."
        )


def rescaled(questions: Sequence[WindowQuestion]) -> Iterator[str]:
    """A total is that of a window's measured part, so its mde must follow the design."""
    for question in questions:
        key = "margin" if question.is_margin else "mde"
        if question.scale != 1 and (value := getattr(question.metric, key)):
            yield (
                f"{question.name} is a total per window, so under [metrics.{question.name}] set "
                f"{key} = {float(f'{value:.3g}'):g} with this design."
            )


def _figure(value: float) -> str:
    return amount(value, value / 10)

"""A forecast, from its tables to its record."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, datetime

from armwise.common.inputs import Inputs
from armwise.common.requirements import require_choice, required, whole_number
from armwise.errors import ArmwiseError
from armwise.forecasting.growth import LONGEST, NoProjectionError, planned_by
from armwise.forecasting.pace import Pace, read_pace, return_pattern
from armwise.forecasting.projection import project
from armwise.forecasting.series import forecast_series
from armwise.forecasting.tables import has_arms, is_yet_to_come, open_table
from armwise.forecasting.timeline import MISSING_DAYS, Timeline, continued_by, read_timeline
from armwise.results.forecast import Outlook, SeriesForecast
from armwise.stats.series.weekly import FEWEST_DAYS
from armwise.text import counted, quoted


@dataclass(frozen=True)
class Options:
    days: int
    until: date | str | None
    missing_days: str
    progress: Callable[[float], None]


def forecast(inputs: Inputs, options: Options) -> Outlook:
    spec, until, notes = inputs.spec, _checked(options), list[str]()
    has_history, has_source = inputs.history.source is not None, inputs.source.source is not None
    if not (has_history or has_source):
        raise ArmwiseError(
            'data.history is missing. Under [data], set history = "table.csv", or pass a table to '
            "forecast()."
        )
    if has_history and has_source and is_yet_to_come(inputs.source):
        has_source = False
        notes.append(f"data.source, {quoted(inputs.source.source)}, does not exist yet.")
    is_running = has_source and has_arms(spec)
    if until and not is_running:
        raise ArmwiseError(
            f"--until is {until}, but no test is running. Set data.source to the test's rows and "
            "data.arm to their arm, or leave --until out."
        )
    can_project = is_running and planned_by(spec, until) is not None
    if until or not can_project:
        required(spec.data.time, "data.time")

    timeline, pace = _read(inputs, options.missing_days, has_history, has_source)
    if is_running and pace is None and (until or not can_project):
        raise ArmwiseError(
            f"Column {quoted(spec.data.time)} holds steps, not times. Set data.time to a column "
            "of times like 2026-03-31 14:05:00."
        )
    try:
        projection = project(inputs, until, pace, timeline) if is_running else None
    except NoProjectionError as error:
        projection = None
        notes.append(f"There is no projection: {error}")

    series: tuple[SeriesForecast, ...] = ()
    if not (shortfall := _shortfall(timeline)) and timeline:
        series = forecast_series(spec, timeline, options.days, options.progress)
    elif projection is None:
        raise ArmwiseError(shortfall, *notes)
    return Outlook(
        name=spec.name,
        design=spec.design,
        days=options.days,
        alpha=spec.analysis.alpha,
        timezone=spec.data.timezone,
        series=series,
        projection=projection,
        notes=(*(timeline.notes if timeline else ()), *notes, *filter(None, [shortfall])),
    )


def _checked(options: Options) -> date | None:
    """Refuse bad options, and return the planned last day."""
    whole_number("days", options.days, 1, LONGEST)
    until = options.until
    require_choice(str(options.missing_days), MISSING_DAYS, "a choice of --missing-days")
    if until is None or isinstance(until, date):
        return until.date() if isinstance(until, datetime) else until
    try:
        return date.fromisoformat(str(until))
    except ValueError:
        raise ArmwiseError(
            f"--until is {quoted(until)}, which is not a date. Write it like 2026-03-31."
        ) from None


def _read(
    inputs: Inputs, missing_days: str, has_history: bool, has_source: bool
) -> tuple[Timeline | None, Pace | None]:
    spec, timeline, pace, returns = inputs.spec, None, None, None
    if has_history and spec.data.time:
        with open_table(inputs, inputs.history) as opened:
            timeline, days = read_timeline(inputs, opened, "data.history", missing_days)
            returns = return_pattern(opened, days, 2 * LONGEST) if has_source else None
    if has_source and spec.data.time:
        with open_table(inputs, inputs.source) as opened:
            if opened.instants:
                running, days = read_timeline(inputs, opened, "data.source", missing_days)
                timeline = continued_by(timeline, running) if timeline else running
                pace = read_pace(spec, opened, opened.instants, days) if has_arms(spec) else None
    return timeline, pace and replace(pace, returns=returns)


def _shortfall(timeline: Timeline | None) -> str | None:
    if timeline is None:
        return "There is no daily forecast without times. Set data.time to a column of them."
    if (whole := int(timeline.known.sum())) >= FEWEST_DAYS:
        return None
    return (
        f"The history is too short to show a weekly pattern: it has {counted(whole, 'whole day')} "
        f"from {timeline.first} to {timeline.date_of(len(timeline.known) - 1)}, and a daily "
        f"forecast needs {FEWEST_DAYS}. Set data.history to a longer table; eight weeks are better."
    )

"""The columns that hold times."""

from dataclasses import dataclass

import numpy as np

from armwise.data.sql import count_where, is_blank
from armwise.data.survey import Profile, Survey
from armwise.data.times import Times, as_times, spans_dates
from armwise.errors import ArmwiseError
from armwise.starting import vocabulary as names
from armwise.starting.draft import Section
from armwise.text import counted, quoted

_EARLIEST, _LATEST = 6e8, 3.7e9  # 1989 and 2087


@dataclass(frozen=True)
class Clock:
    name: str
    times: Times | None  # None if they are written in a way that cannot be read
    problem: str | None = None  # which only the data can mend
    is_ambiguous: bool = False  # whether day and month can be swapped


def holds_times(item: Profile) -> bool:
    if item.is_time or item.numbers is None or not names.says(item.name, names.TIME):
        return item.is_time
    known = item.numbers[~np.isnan(item.numbers)]
    if not known.size:
        return False
    first, last = known.min(), known.max()
    scales = (1, 1e3, 1e6, 1e9)
    return spans_dates(first, last) or any(
        _EARLIEST < first / s <= last / s < _LATEST for s in scales
    )


def clocks(survey: Survey) -> list[Clock]:
    """The likeliest time of exposure first."""
    found = [name for name, item in survey.columns.items() if holds_times(item)]
    found.sort(key=lambda name: (not names.says(name, names.EXPOSURE), not _is_plain(name)))
    return [_clock(survey, name) for name in found[:4]]


def _clock(survey: Survey, name: str) -> Clock:
    """A few unreadable times must not hide a switchback, so they are only counted."""
    rows, column = survey.dated_rows(name), survey.source.columns[name]
    try:
        times, is_ambiguous = as_times(rows, column, None), False
    except ArmwiseError as error:
        try:
            times, is_ambiguous = as_times(rows, column, "day-first"), True
        except ArmwiseError:
            return Clock(name, None, str(error))
    (unread,) = survey.source.table.summarize([count_where(is_blank(times.seconds))])
    problem = f"{quoted(name)} holds no time in {counted(unread, 'row')}. Mend or remove those."
    return Clock(name, times, problem if unread else None, is_ambiguous)


def _is_plain(name: str) -> bool:
    return set(names.words(name)) <= names.TIME | {"event", "utc", "local"}


def write_clock(data: Section, clock: Clock, comment: str) -> None:
    if clock.problem:
        data.guess("time", clock.name, clock.problem)
    else:
        data.set("time", clock.name, comment)
    if clock.is_ambiguous:
        data.ask("dates", f'Is {quoted(clock.name)} "day-first" or "month-first"?')
    data.offer("timezone", "America/New_York", "for calendar days and local times; default UTC")


def write_exposure_time(data: Section, found: list[Clock], is_needed: bool) -> None:
    """A time such as signed_up may be no exposure, so it is only offered."""
    if not found:
        return
    clock, meaning = found[0], "when each row's unit was exposed"
    is_plain = names.says(clock.name, names.EXPOSURE) or _is_plain(clock.name)
    if is_needed or (is_plain and not clock.problem and not clock.is_ambiguous):
        write_clock(data, clock, meaning)
    elif clock.times is None:
        doubt = f"Its times cannot be read, so a switchback would have been missed. {clock.problem}"
        data.guess("time", clock.name, doubt, is_on=False)
    else:
        data.offer("time", clock.name, f"if it is {meaning}; gives effects over time")

"""When a table has rows, and so where its record truly begins and ends, wrong clocks aside."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np

from armwise.io.clock import DAY, HOUR, Instants, as_instants
from armwise.io.times import Times
from armwise.sql.expressions import Expr, call, count_rows, number
from armwise.sql.table import Table
from armwise.stats.moments import Floats

_MOST_HOURS = 1_200_000
# A silence is an ending if as long a time before it had this many rows for each one after it,
# and if it is twice as long as any pause of the fortnight before, such as a night or a weekend.
_ROWS_BEFORE, _TIMES_PAUSE, _RECENT = 30, 2, 14 * DAY
# More rows than this are strays only after a week of silence.
_FEW_STRAYS, _LONG_SILENCE = 5, 7 * DAY
# Wrong clocks are at most this share of the rows, and of the usual rate.
_MOST_WRONG = 0.1
# Nearer rows may be a pilot before the launch, or the last outcomes of the last exposures.
_FAR, _YEAR, _SHORTEST_TRICKLE = 30 * DAY, 365 * DAY, 3 * HOUR
_TIMES_BLUR = 2  # a trickle outlasts the time of the last 30 rows this many times
_LAST_ROWS, _TIMES_SLOWER = 10, 8  # a flow tapers off if its last rows come that much slower
# A small table has stopped if its silence is this unlikely, and no weekend explains it.
_CHANCE_SILENCE, _LONG_WEEKEND = 0.003, 4 * DAY


@dataclass(frozen=True)
class Activity:
    """A table's rows by hour: an entry for each hour with rows, in order."""

    first: Floats
    last: Floats
    rows: Floats
    likely_end: float = np.inf  # where another table of the same export ends

    @classmethod
    def of(cls, table: Table, seconds: Expr) -> Self:
        measures = [call("MIN", seconds), call("MAX", seconds), count_rows()]
        hour, *found = table.fetch(measures, [call("FLOOR", seconds / number(HOUR))], _MOST_HOURS)
        first, last, rows = (np.asarray(values, dtype=float)[np.argsort(hour)] for values in found)
        return cls(first, last, rows)

    @cached_property
    def span(self) -> tuple[float, float]:
        """The first and last time, but for the lesser part of the rows, far from the rest."""
        total = np.cumsum(self.rows)
        # Where long gaps are usual, as in a monthly table, no stretch holds enough of the rows.
        for gap, share in ((_FAR, 1 - _MOST_WRONG), (_YEAR, 0.5)):
            gaps = np.flatnonzero(self.first[1:] - self.last[:-1] > gap)
            for low, high in zip([0, *(gaps + 1)], [*gaps, len(total) - 1], strict=True):
                if total[high] - total[low] + self.rows[low] > share * total[-1]:
                    return float(self.first[low]), float(self.last[high])
        return float(self.first[0]), float(self.last[-1])

    def few_outside(self, start: float, end: float) -> int | None:
        """The rows outside those times; None if they are too many to pass over."""
        outside = int(self.rows.sum() - self._between(start, end).rows.sum())
        return outside if outside <= max(_MOST_WRONG * self.rows.sum(), _FEW_STRAYS) else None

    @property
    def end(self) -> float:
        """The last time, but for the rows of clocks that run ahead."""
        return float(self._record.last[-1])

    @property
    def start(self) -> float:
        return -float(self._between(*self.span)._mirrored()._before_silence().last[-1])

    def stops_before(self, moment: float, exposures: "Activity") -> bool:
        """Whether the silence from `end` to that moment is too long to be chance."""
        record, silence = self._record, moment - self.end
        hour = len(record.rows) - 1
        if record._is_an_ending(hour, silence, rows_after=1):
            return True
        if silence <= 0 or (silence < _LONG_WEEKEND and not record._is_unusual(hour, silence)):
            return False
        # Events follow the exposures or the calendar: whichever puts more of them this early.
        start = min(exposures.start, self.end)
        early = exposures.rows[exposures.first <= self.end].sum() / exposures.rows.sum()
        early = max(early, (self.end - start) / (moment - start))
        hours = np.count_nonzero(record.last >= start)
        return bool(self.end < exposures.start or early**hours < _CHANCE_SILENCE)

    def begins_after(self, moment: float) -> bool:
        record = self._between(*self.span)._mirrored()._before_silence()
        return record._is_an_ending(len(record.rows) - 1, self.start - moment, rows_after=1)

    @cached_property
    def _record(self) -> "Activity":
        return self._between(*self.span)._before_silence()._before_trickle()

    def _between(self, start: float, end: float) -> "Activity":
        kept = (self.first >= start) & (self.last <= end)
        return replace(self, first=self.first[kept], last=self.last[kept], rows=self.rows[kept])

    def _mirrored(self) -> "Activity":
        return Activity(-self.last[::-1], -self.first[::-1], self.rows[::-1])

    def _before_silence(self) -> "Activity":
        silence = self.first[1:] - self.last[:-1]
        after = self.rows.sum() - np.cumsum(self.rows)[:-1]
        few = (after <= _FEW_STRAYS) | (silence > _LONG_SILENCE)
        hours = map(int, np.flatnonzero(few & (silence > HOUR)))
        # After a long silence, as many rows as wrong clocks can be are no part of the record.
        is_few = (silence > _LONG_SILENCE) & (after <= _MOST_WRONG * self.rows.sum())
        needed = np.where(is_few, np.minimum(after, _FEW_STRAYS), after)
        endings = (
            hour
            for hour in hours
            if self._is_an_ending(hour, silence[hour], needed[hour])
            and (after[hour] > _FEW_STRAYS or not self._tapers_off(hour))
        )
        return self._between(-np.inf, self.last[next(endings, -1)])

    def _before_trickle(self) -> "Activity":
        """Drop the trickle that clocks running ahead leave after an export's true end."""
        total = np.cumsum(self.rows)
        after = total[-1] - total
        middle = self.last[np.searchsorted(total, total + after / 2)]
        possible = (after <= _MOST_WRONG * total[-1]) & (middle - self.last > _SHORTEST_TRICKLE)
        hours = np.flatnonzero(possible)
        cut = (self.last[hours] // HOUR + 1) * HOUR

        def rows_in(start: Floats, length: Floats) -> Floats:
            ends = np.append(0, total)[np.searchsorted(self.last, [start, start + length])]
            return np.asarray(ends[1] - ends[0])

        def usual_in(start: Floats, length: Floats) -> Floats:
            """The fewest rows in the same hours of seven earlier days; NaN without such a day."""
            starts = start - (np.ceil(length / DAY) + np.arange(7)[:, None]) * DAY
            known = starts >= self.first[0] // HOUR * HOUR
            return np.asarray(np.fmin.reduce(np.where(known, rows_in(starts, length), np.nan)))

        # A flow that tapers off was already low before the cut, or is still high just after it.
        lately = cut - self.first[np.searchsorted(total, total[hours] - _ROWS_BEFORE)]
        starts = cut - lately, cut - lately - HOUR  # the last hour may be a part of one
        is_cliff = np.any(
            [rows_in(at, lately) >= usual_in(at, lately) / 2 for at in starts], axis=0
        )
        # Few rows blur a cliff, so it needs a long trickle, or another table that ends with it.
        is_shared = hours == np.searchsorted(self.first, self.likely_end) - 1
        is_cliff &= is_shared | (middle[hours] - cut > _TIMES_BLUR * (lately + HOUR))
        longest = np.minimum(self.last[-1] + HOUR - cut, (cut - self.first[0]) / 2)
        for length in HOUR * 2.0 ** np.arange(10):
            ahead = np.minimum(length, longest)
            usual, found = usual_in(cut, ahead), rows_in(cut, ahead)
            is_cliff &= found <= _MOST_WRONG * usual + 1
        is_cliff &= usual >= _ROWS_BEFORE
        if not is_cliff.any():
            return self
        # The likeliest change point: the flow before it is above a third of the usual one.
        rate = np.median((usual / ahead)[is_cliff]) / 3
        best = np.argmax((total[hours] - rate * cut)[is_cliff])
        return self._between(-np.inf, self.last[hours[is_cliff][best]])

    def _tapers_off(self, hour: int) -> bool:
        """Whether the rows up to that hour thin out, as long delays do, so stragglers are due."""
        total = np.cumsum(self.rows[: hour + 1])
        marks = np.searchsorted(total, [total[-1] - _LAST_ROWS, total[-1] / 4, total[-1] * 3 / 4])
        lately, early, late = self.last[marks]
        usual = _LAST_ROWS * (late - early) / (total[-1] / 2)
        return bool(self.last[hour] - lately > max(_TIMES_SLOWER * usual, DAY))

    def _is_an_ending(self, hour: int, silence: float, rows_after: float) -> bool:
        since = np.searchsorted(self.last, self.last[hour] - silence)
        is_busy = self.rows[since : hour + 1].sum() >= _ROWS_BEFORE * rows_after
        return bool(is_busy and self._is_unusual(hour, silence))

    def _is_unusual(self, hour: int, silence: float) -> bool:
        recent = np.searchsorted(self.last, self.last[hour] - _RECENT)
        pauses = self.first[recent + 1 : hour + 1] - self.last[recent:hour]
        return bool(silence > max(HOUR, _TIMES_PAUSE * pauses.max(initial=0)))


def placed(table: Table, times: Times, zone: ZoneInfo, name: str) -> Instants:
    """As `as_instants`, but a few rows from years away lie outside `first` and `last`."""
    if times.last - times.first > _YEAR:
        activity = Activity.of(table, times.seconds)
        if activity.few_outside(*activity.span):
            times = replace(times, first=activity.span[0], last=activity.span[1])
    return as_instants(table, times, zone, name)

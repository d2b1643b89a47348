"""When a table has rows, and so where its record truly ends."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from armwise.data.clock import DAY, HOUR
from armwise.data.engine import Table
from armwise.data.sql import Expr, call, count_rows, number
from armwise.stats.moments import Floats

_MOST_HOURS = 1_200_000
# A silence is an ending if as long a time before it had this many rows for each one after it,
# and if it is twice as long as any pause of the fortnight before, such as a night or a weekend.
_ROWS_BEFORE, _TIMES_PAUSE, _RECENT = 30, 2, 14 * DAY
# More rows than this are strays only after a week of silence.
_FEW_STRAYS, _LONG_SILENCE = 5, 7 * DAY


@dataclass(frozen=True)
class Activity:
    """An entry for each hour with rows, in order."""

    first: Floats
    last: Floats
    rows: Floats

    @classmethod
    def of(cls, table: Table, seconds: Expr) -> Self:
        measures = [call("MIN", seconds), call("MAX", seconds), count_rows()]
        hour, *found = table.fetch(measures, [call("FLOOR", seconds / number(HOUR))], _MOST_HOURS)
        return cls(*(np.asarray(values, dtype=float)[np.argsort(hour)] for values in found))

    @property
    def end(self) -> float:
        """The last time, but for stray rows long after the rest."""
        return float(self.last[self._last_hour()])

    @property
    def start(self) -> float:
        return -self._mirrored().end

    def stops_before(self, moment: float) -> bool:
        """Whether the silence from `end` to that moment is too long to be chance."""
        hour = self._last_hour()
        return self._is_an_ending(hour, moment - self.last[hour], rows_after=1)

    def begins_after(self, moment: float) -> bool:
        return self._mirrored().stops_before(-moment)

    def _mirrored(self) -> "Activity":
        return Activity(-self.last[::-1], -self.first[::-1], self.rows[::-1])

    def _last_hour(self) -> int:
        silence = self.first[1:] - self.last[:-1]
        after = self.rows.sum() - np.cumsum(self.rows)[:-1]
        few = (after <= _FEW_STRAYS) | (silence > _LONG_SILENCE)
        hours = map(int, np.flatnonzero(few & (silence > HOUR)))
        endings = (hour for hour in hours if self._is_an_ending(hour, silence[hour], after[hour]))
        return next(endings, len(self.rows) - 1)

    def _is_an_ending(self, hour: int, silence: float, rows_after: float) -> bool:
        since, recent = np.searchsorted(self.last, self.last[hour] - np.array([silence, _RECENT]))
        pauses = self.first[recent + 1 : hour + 1] - self.last[recent:hour]
        return bool(
            silence > max(HOUR, _TIMES_PAUSE * pauses.max(initial=0))
            and self.rows[since : hour + 1].sum() >= _ROWS_BEFORE * rows_after
        )

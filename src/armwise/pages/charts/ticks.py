"""Round numbers and dates along an axis, as many as have room."""

from datetime import date, timedelta

from matplotlib.axis import Axis
from matplotlib.ticker import Formatter, Locator, MaxNLocator

_EPOCH = date(1970, 1, 1)
_DAY_STEPS = (1, 2, 3, 4, 7, 14, 28, 56, 91, 182, 364)
_DIGIT, _SPACE = 7, 12  # in points


def number_ticks(axis: Axis, *, share: bool = False, sign: str = "", whole: bool = False) -> None:
    axis.set_major_locator(_Spaced(axis, whole))
    axis.set_major_formatter(_Plain(axis, share, sign))


def date_ticks(axis: Axis, first: date, last: date, width: float) -> None:
    days, most = (last - first).days, int(width // 85)
    step = next((step for step in _DAY_STEPS if days < most * step), days // most + 1)
    shown = [first + timedelta(day) for day in range(0, days + 1, step)]
    form = "%b %Y" if step > 56 else "%d %b"
    axis.set_ticks(list(map(position, shown)), [f"{day:{form}}" for day in shown])


def position(x: date | float) -> float:
    return (x - _EPOCH).days if isinstance(x, date) else x


class _Plain(Formatter):
    """Whole labels, with no common factor or offset in a corner."""

    def __init__(self, axis: Axis, share: bool, sign: str) -> None:
        self._axis, self._share, self._sign = axis, share, sign

    def __call__(self, x: float, pos: int | None = None) -> str:
        factor, end = (100, "%") if self._share else (1, "")
        reach = factor * max(map(abs, self._axis.get_view_interval()))
        sizes = ((1e9, "B"), (1e6, "M"), (1e3, "k"))
        size, letter = next((own for own in sizes if 10 <= reach / own[0] < 1e4), (1, ""))
        if abs(factor * x) < 1e-10 * reach:
            return f"0{end}"
        return f"{factor * x / size:{self._sign},.10g}{letter}{end}"


class _Spaced(Locator):
    def __init__(self, axis: Axis, whole: bool) -> None:
        self._axis, self._whole = axis, whole

    def __call__(self) -> list[float]:
        axes, label = self._axis.axes, self._axis.get_major_formatter()
        low, high = sorted(self._axis.get_view_interval())
        points_per_unit = axes.bbox.width * 72 / axes.figure.dpi / (high - low)
        for most in range(6, 0, -1):
            rounded = MaxNLocator(most, steps=[1, 2, 5, 10], integer=self._whole, min_n_ticks=2)
            ticks = [float(x) for x in rounded.tick_values(low, high) if low <= x <= high]
            if len(ticks) < 3 or self._axis is axes.yaxis:
                break
            needed = _DIGIT * max(len(label(x)) for x in ticks) + _SPACE
            if needed <= points_per_unit * (ticks[1] - ticks[0]):
                break
        return ticks

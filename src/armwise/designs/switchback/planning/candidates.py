"""The ways to run a switchback that a plan compares."""

from dataclasses import dataclass, replace
from datetime import timedelta

from armwise.designs.switchback.assignment import DEFAULT_BALANCE
from armwise.designs.switchback.stats.slices import default_carryover
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.sections import Balance
from armwise.spec.times import written

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_WINDOWS = tuple(hours * _HOUR for hours in (0.5, 1, 2, 3, 4, 6, 12, 24))
_SHORTEST, _LONGER = _HOUR / 4, (2 * _DAY, 4 * _DAY, 7 * _DAY)
# Without a stated carryover, what each design would recover is shown for these.
SCENARIOS = (_HOUR / 4, _HOUR, 4 * _HOUR)


@dataclass(frozen=True, order=True)
class WindowDesign:
    window: timedelta
    burn_in: timedelta
    balance: Balance

    @property
    def per_day(self) -> float:
        return _DAY / self.window

    def allowance(self, carryover: timedelta | None) -> timedelta:
        """The carryover that the analysis will allow for, given the stated one."""
        usual = 0 if self.burn_in else default_carryover(self.window.total_seconds())
        return timedelta(seconds=usual) if carryover is None else carryover

    def __str__(self) -> str:
        burn_in = f"a burn-in of {written(self.burn_in)}" if self.burn_in else "no burn-in"
        balance = "no balance" if self.balance == "none" else f"balance by {self.balance}"
        return f"{written(self.window)} windows, {burn_in} and {balance}"


def own_design(spec: ExperimentSpec) -> WindowDesign | None:
    settings = spec.switchback
    if settings.window is None:
        return None
    return WindowDesign(settings.window, settings.burn_in, settings.balance or DEFAULT_BALANCE)


def timings(spec: ExperimentSpec, dates_only: bool) -> list[WindowDesign]:
    """Each window that is worth trying, under the file's balance.

    None has a burn-in, which drops rows that allowing for the carryover would use.
    """
    settings, carryover = spec.switchback, spec.planning.carryover
    windows = list(_WINDOWS)
    if carryover is not None:
        windows += [_SHORTEST] * (carryover <= _SHORTEST)
        windows += [window for window in _LONGER if window <= 8 * carryover]
        windows = [window for window in windows if 2 * window >= min(carryover, _DAY)]
    windows += [settings.window] if settings.window else []
    designs = {
        WindowDesign(window, timedelta(0), settings.balance or DEFAULT_BALANCE)
        for window in windows
        if (window >= _DAY or not dates_only) and settings.burn_out <= window / 2
    }
    return sorted(designs | set(filter(None, [own_design(spec)])))


def rebalanced(design: WindowDesign, regions: int) -> list[WindowDesign]:
    """The design under each other balance that would change how it is drawn."""
    balances: list[Balance] = ["none"]
    if regions > 1:
        balances.append("window")
    if design.window < _DAY:
        balances.append("region-day")
    return [replace(design, balance=one) for one in balances if one != design.balance]

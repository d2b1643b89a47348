"""What a simulation returns. The field names are the JSON keys."""

from dataclasses import dataclass
from typing import ClassVar

from armwise.render.document import Document
from armwise.results.base import DesignResult, Rows, Tables


@dataclass(frozen=True, kw_only=True)
class Histograms:
    """The runs by their p-value, in even bins from 0 to 1, and by their estimate."""

    null_p_values: tuple[int, ...]
    p_values: tuple[int, ...]  # with the effect; empty without one
    bin_edges: tuple[float, ...]  # the outer bins include the extremes
    null_estimates: tuple[int, ...]
    estimates: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Score:
    """One method on one metric. Each `_error` is a Monte Carlo standard error."""

    metric: str
    method: str
    factor: str | None = None
    level: str | None = None
    estimand: str
    effect: float | None
    runs: int  # in which the method gave a result
    false_positive_rate: float | None = None
    false_positive_rate_error: float | None = None
    power: float | None = None
    power_error: float | None = None
    bias: float | None = None
    bias_error: float | None = None
    coverage: float | None = None
    coverage_error: float | None = None
    std_dev: float | None = None
    std_dev_error: float | None = None
    relative_time: float | None = None
    note: str | None = None
    histograms: Histograms | None = None

    @property
    def topic(self) -> str:
        return f"{self.metric}, {self.factor} = {self.level}" if self.factor else self.metric


@dataclass(frozen=True, kw_only=True)
class Simulation(DesignResult):
    """Each method's error rate, power and bias on the user's history. Print it to read it.

    `methods` has a score for each metric and method, over `runs` random assignments.

    >>> import armwise
    >>> simulation = armwise.load("examples/flights.toml").simulate(runs=20, methods="unit")
    >>> simulation.methods[0].method
    'unit'
    """

    alpha: float
    runs: int
    shape: str
    balance: str | None = None  # of a switchback's schedule
    arm: str | None  # that is scored; None where factors are
    days: int | None = None  # of a switchback
    units: int
    methods: tuple[Score, ...]
    notes: tuple[str, ...]

    _tables: ClassVar[Tables] = {"methods": Rows("methods")}

    def document(self) -> Document:
        from armwise.results.simulation_report import simulation_document

        return simulation_document(self)

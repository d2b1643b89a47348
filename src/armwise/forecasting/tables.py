"""Opening a history or a running experiment of any design, as rows with their times."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from glob import iglob
from pathlib import Path

from armwise.common.events import require_closed_windows
from armwise.common.inputs import Inputs, Location
from armwise.common.units import open_experiment, open_history
from armwise.data.clock import Instants
from armwise.data.daily import row_instants
from armwise.data.rows import Rows
from armwise.data.units import Units, read_units
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.metric import Metric
from armwise.switchback.log import open_log, regions_of


@dataclass(frozen=True)
class Opened:
    rows: Rows
    instants: Instants | None
    single: Units  # each row by itself, for the metrics that are read by the day of the row
    units: Units
    notes: tuple[str, ...]  # on how the rows were chosen


def follows_units(metric: Metric) -> bool:
    """Whether the metric has a value only for a unit as a whole."""
    return bool(metric.events or metric.cap or metric.predictors)


def has_arms(spec: ExperimentSpec) -> bool:
    return bool(spec.data.arm or spec.switchback.schedule or spec.design == "factorial")


def is_yet_to_come(where: Location) -> bool:
    """Before launch, an experiment file names a source that nothing has written."""
    if not isinstance(where.source, str) or "://" in where.source:
        return False
    named = where.folder / Path(where.source).expanduser()
    return not named.exists() and next(iglob(str(named), recursive=True), None) is None  # noqa: PTH207


@contextmanager
def open_table(inputs: Inputs, where: Location) -> Iterator[Opened]:
    spec = inputs.spec
    if spec.design == "switchback":
        with open_log(spec, where) as log:
            rows = log.rows_in(regions_of(spec, log.labels))
            units = read_units(rows, spec)
            yield Opened(rows, log.instants, units, units, log.earlier_notes)
        return
    is_running = where.key == "data.source" and has_arms(spec)
    with open_experiment(inputs) if is_running else open_history(inputs, where) as population:
        require_closed_windows(population.notes)
        rows = population.rows
        by_row = {name: item for name, item in spec.metrics.items() if not follows_units(item)}
        single = read_units(
            replace(rows, repeats=False), spec.model_copy(update={"metrics": by_row})
        )
        # A running test whose times only count steps can still be projected by its units.
        is_dated = population.units.exposed is not None or not is_running
        instants = row_instants(rows, spec.data) if is_dated else None
        notes = tuple(note for note in population.notes if note.startswith("data.where"))
        yield Opened(rows, instants, single, population.units, notes)

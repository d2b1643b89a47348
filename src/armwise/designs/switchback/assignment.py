"""Drawing a schedule that is the same on every machine, today and after it is extended."""

import hashlib
import json
from datetime import datetime, timedelta, timezone
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from armwise.designs.switchback.grid import Grid
from armwise.designs.switchback.result import Schedule, Window
from armwise.designs.switchback.schedule_file import ONE_REGION, read_schedule, write_schedule
from armwise.designs.switchback.stats.randomizer import Randomizer
from armwise.designs.switchback.timed_rows import one_spelling, regions_of
from armwise.errors import ArmwiseError
from armwise.io.clock import local, shown
from armwise.io.labels import as_labels
from armwise.io.overwrite import Output, is_taken, table_output
from armwise.io.sources import column_names
from armwise.reduce.arms import planned_weights
from armwise.reduce.filters import open_chosen
from armwise.reduce.rows import rows_per_label
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import required
from armwise.spec.limits import MOST_REGIONS
from armwise.spec.sections import Balance
from armwise.spec.times import in_zone
from armwise.stats.moments import Floats, Indices
from armwise.text import composed, loose, quoted
from armwise.workflows.assign import DesignAssignment

# Balance would save about a tenth of the variance; docs/calibration.md says why it is not used.
DEFAULT_BALANCE: Balance = "none"
_NO_UNITS = (
    "A switchback assigns regions and windows, not units. Draw its schedule with "
    "assign alone, and look up an arm with stored_schedule().arm_at(region, time)."
)


class SwitchbackAssignment(DesignAssignment):
    """Draws the arm of every region in every window, or reads the stored schedule."""

    def output(self, units: object) -> Output:
        _refuse_units(units)
        return table_output("a schedule", "start", ("region", "end", "arm"), is_design=True)

    def draw(self, units: object, path: Path | None, force: bool) -> Schedule:
        _refuse_units(units)
        name, folder = self.spec.switchback.schedule, self.inputs.home
        if path is None and name and is_taken(folder / Path(name).expanduser()):
            return self.stored_schedule()
        self.require_name()
        schedule = _draw_schedule(self.spec, folder)
        if path:
            _save(schedule, self.spec, path, force)
        return schedule

    def arm_for(self, unit: object, first_exposed: object) -> str | None:
        raise ArmwiseError(_NO_UNITS)

    def stored_schedule(self) -> Schedule:
        return _read_stored(self.spec, self.inputs.home)


def _refuse_units(units: object) -> None:
    if units is not None:
        raise ArmwiseError(_NO_UNITS)


def _draw_schedule(spec: ExperimentSpec, folder: Path) -> Schedule:
    settings, zone = spec.switchback, spec.data.zone
    window = required(settings.window, "switchback.window")
    origin = in_zone(required(settings.start, "switchback.start"), zone)
    regions = sorted(_regions(spec, folder))
    grid = Grid.regular(regions, origin, window, required(settings.days, "switchback.days"))
    # Sorted, so that the order of [split] is no part of the draw.
    labels, weights = zip(*sorted(planned_weights(spec).items()), strict=True)
    balance = settings.balance or DEFAULT_BALANCE
    drawn, unit = grid, np.arange(len(grid.start))
    if settings.together:
        drawn, unit = Grid.regular([ONE_REGION], origin, window, settings.days or 0), grid.span
    arms = _draw(spec, drawn, np.array(weights) / sum(weights), balance)[unit]

    moments = {edge: _with_offset(edge, zone) for edge in np.union1d(grid.start, grid.end).tolist()}
    windows = (
        Window(
            regions[grid.region[i]], moments[grid.start[i]], moments[grid.end[i]], labels[arms[i]]
        )
        for i in np.argsort(grid.start, kind="stable")
    )
    return Schedule(name=spec.name, timezone=zone.key, balance=balance, schedule=tuple(windows))


def _read_stored(spec: ExperimentSpec, folder: Path) -> Schedule:
    """Every window of the file, whatever the experiment would draw today."""
    name, zone = required(spec.switchback.schedule, "switchback.schedule"), spec.data.zone
    header = column_names(name, ("start", "end", "arm"), folder, "switchback.schedule")
    regional = bool(spec.data.region) or "region" in map(loose, header)
    table = read_schedule(name, folder, spec.data, regional)
    spelled = one_spelling(table.region)
    entries = {(start, spelled[region], end, arm) for region, start, end, arm in table.entries()}
    moments = {edge: _with_offset(edge, zone) for edge in np.union1d(table.start, table.end)}
    windows, reached = [], dict[str, float]()
    for start, region, end, arm in sorted(entries):
        if not reached.get(region, start) <= start < end:
            raise ArmwiseError(
                f"In the schedule, the window from {shown(start, zone)} in {quoted(region)} "
                "overlaps the one before, or does not end after it starts. Correct it."
            )
        reached[region] = end
        windows.append(Window(region, moments[start], moments[end], arm))
    return Schedule(name=spec.name, timezone=zone.key, balance="as stored", schedule=tuple(windows))


def _save(windows: Schedule, spec: ExperimentSpec, path: Path, force: bool) -> None:
    """Write the schedule, unless that would change windows that are already scheduled."""
    if is_taken(path) and not force and not _extends(windows, path, spec):
        raise ArmwiseError(
            f"{quoted(path)} exists, and the new schedule does not just extend it. "
            "Choose another name, or use --force if no test has run on it."
        )
    rows = [(w.region, w.start.isoformat(), w.end.isoformat(), w.arm) for w in windows.schedule]
    write_schedule(rows, path)


def _extends(windows: Schedule, path: Path, spec: ExperimentSpec) -> bool:
    try:
        stored = read_schedule(path, Path(), spec.data, regional=True)
    except ArmwiseError:
        return False
    new = {
        (composed(w.region), w.start.timestamp(), w.end.timestamp(), composed(w.arm))
        for w in windows.schedule
    }
    return stored.entries() <= new


def _regions(spec: ExperimentSpec, folder: Path) -> list[str]:
    data = spec.data
    if spec.switchback.regions or not data.region:
        return list(spec.switchback.regions or [ONE_REGION])
    history, wanted = required(data.history, "switchback.regions"), {data.region: "data.region"}
    with open_chosen(history, wanted, data, folder, "data.history") as (source, _):
        label = as_labels(source.columns[data.region])
        found = rows_per_label(source.table, label, "region", data.region, MOST_REGIONS)
    return regions_of(spec, required(found or None, "switchback.regions"))


def _draw(spec: ExperimentSpec, grid: Grid, shares: Floats, balance: Balance) -> Indices:
    """Each unit's noise is a hash of what it is, so other units and days cannot change it."""
    block = grid.blocks(balance)
    first = np.unique(block, return_index=True)[1]

    def noise(purpose: str, units: Indices) -> Floats:
        keys = (
            json.dumps(
                [spec.name, spec.seed, purpose, grid.regions[grid.region[i]], int(grid.start[i])]
            )
            for i in units
        )
        digests = (hashlib.sha256(key.encode()).digest() for key in keys)
        # 32 bits add to a block's number without rounding.
        return np.array([[int.from_bytes(digest[:4]) / 2**32 for digest in digests]])

    order = noise("order", np.arange(len(block)))
    return Randomizer(shares, block).allocate(order, noise("spare", first)).ravel()


def _with_offset(instant: float, zone: ZoneInfo) -> datetime:
    """A fixed offset, because Python compares two times of one zone by their wall clocks."""
    moment = local(instant, zone)
    return moment.astimezone(timezone(moment.utcoffset() or timedelta(0)))

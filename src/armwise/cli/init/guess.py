"""From a surveyed table to the draft of its experiment file."""

import glob
from collections.abc import Collection, Iterator
from datetime import timedelta
from pathlib import Path

from armwise.cli.init import evidence as names
from armwise.cli.init.arms import (
    Candidate,
    Factors,
    candidates,
    find_factors,
    write_arm,
    write_factors,
    write_split,
)
from armwise.cli.init.draft import Draft
from armwise.cli.init.metrics import head_count, sort_columns, write_metrics
from armwise.cli.init.survey import Survey, open_survey
from armwise.cli.init.switchbacks import (
    find_switching,
    switched_column,
    windows_per_arm,
    write_switching,
)
from armwise.cli.init.units import (
    Unit,
    clocks,
    history_unit,
    holds_times,
    is_constant_within,
    possible_units,
    randomised_unit,
    units_per_arm,
    write_clock,
    write_exposure_time,
    write_unit,
)
from armwise.errors import ArmwiseError
from armwise.io.labels import as_labels
from armwise.io.overwrite import path_from
from armwise.io.sources import all_names
from armwise.spec.limits import MOST_ARMS
from armwise.text import listed, loose, natural_order, quoted

_ENDINGS = (".csv", ".tsv", ".csv.gz", ".parquet")
_MOST_FILES, _LARGEST_ARMS_TABLE = 30, 200_000
_ARMS_COLUMNS = ("arm", "share", "held_out")

Origin = Path | dict[str, object]  # a file, or the keys of another source


def stem_of(path: Path) -> str:
    return (
        "experiment"
        if glob.has_magic(path.name) and not path.exists()
        else (Path(path.name.removesuffix(".gz")).stem)
    )


def _tables_beside(data: Origin, largest: float = float("inf")) -> Iterator[tuple[Path, list[str]]]:
    if not isinstance(data, Path):
        return
    found = (path for path in data.parent.glob("*") if path.name.lower().endswith(_ENDINGS))
    files = [path for path in found if path.is_file() and not path.match(data.name)]
    for path in sorted(path for path in files if path.stat().st_size < largest)[:_MOST_FILES]:
        try:
            yield path, all_names(str(path))
        except ArmwiseError:
            continue  # a table that the user did not ask about must not stop the command


def find_arms_table(data: Origin, labels: Collection[str]) -> tuple[Path, Factors] | None:
    """The one table, as assign writes them, that lists exactly these arms."""
    if len(labels) < 4:
        return None
    found = []
    for path, header in _tables_beside(data, _LARGEST_ARMS_TABLE):
        factors = [name for name in header if name not in _ARMS_COLUMNS]
        if len(header) - len(factors) < len(_ARMS_COLUMNS) or len(factors) < 2:
            continue
        try:
            with open_survey(str(path)) as survey:
                values = [as_labels(survey.source.columns[name]) for name in ("arm", *factors)]
                arms, *cells = (
                    x.tolist() for x in survey.source.table.fetch(values, most=MOST_ARMS)
                )
        except ArmwiseError:
            continue
        if None not in arms and set(arms) - {"control"} == set(labels) - {"control"}:
            # The first arm holds the baselines, as far as any arm does.
            order = sorted(range(len(arms)), key=lambda row: natural_order(arms[row]))
            levels = {
                name: list(dict.fromkeys(own[row] for row in order if own[row]))
                for name, own in zip(factors, cells, strict=True)
            }
            reason = f"{quoted(path.name)} lists them for exactly these arms"
            found.append((path, Factors(levels, None, reason)))
    return found[0] if len(found) == 1 else None


def write_events(draft: Draft, data: Origin, folder: Path, unit: str, arm: str) -> None:
    """Metrics for an exposure log, from the one table beside it with its units and times."""
    found = []
    for path, header in _tables_beside(data):
        columns = set(map(loose, header))
        timed = any(names.says(name, names.TIME) for name in header)
        if timed and loose(unit) in columns and loose(arm) not in columns:
            found.append(path)
    name, time, amounts = "orders", None, ["amount"]
    if len(found) == 1:
        with open_survey(str(found[0])) as survey:
            time = next((x.name for x in survey.columns.values() if holds_times(x)), None)
            if time:
                name, outcomes = stem_of(found[0]), sort_columns(survey, [unit], []).outcomes
                amounts = [x for x in outcomes if names.says(x, names.MONEY)][:1]
    events = draft.section("events", name)
    if time:
        doubt = f"The table has no outcomes, so they come from {quoted(found[0].name)} beside it."
        events.guess("source", path_from(folder, found[0]), doubt)
        events.set("time", time)
    else:
        events.ask(
            "source", f"The table has no outcomes. Name a table of events by {quoted(unit)}."
        )
        events.ask("time", "Its column of times.")
    kinds: list[tuple[str, str, object]] = [(amount, "sum", amount) for amount in amounts]
    for number, (title, kind, value) in enumerate([*kinds, (f"{name}_per_unit", "count", True)]):
        metric = draft.section("metrics", title)
        if number:
            metric.set(kind, value)
            metric.set("role", "secondary")
        else:
            metric.guess(kind, value, "The verdict rests on this, and takes higher as better.")
        metric.set("events", name, "from each unit's first exposure on")
        metric.offer("within", "7d", "count events only this long after it")
        metric.offer("before", "28d", "adjust for the same metric before it")


_PLANNED_LIFT = 0.05
_MOMENTS = ({"count", "n", "units"}, {"mean", "avg"}, {"variance", "var", "std", "sd", "dev"})


class Guess:
    """`data` is where the table is, and `folder` is where the experiment file will be."""

    def __init__(self, survey: Survey, data: Origin, folder: Path) -> None:
        _refuse_summary(survey)
        self._survey, self._data, self._folder = survey, data, folder
        self._source = path_from(folder, data) if isinstance(data, Path) else data
        self._clocks, self.draft = clocks(survey), Draft()
        found = candidates(survey)
        if not (found and found[0].is_named) and (item := switched_column(survey, self._clocks)):
            found = [Candidate(item, is_switched=True)]
        self.is_history = not found
        self.design = self._experiment(found) if found else self._history()
        self.draft.section().set("design", self.design, '"ab", "switchback" or "factorial"')

    def _experiment(self, found: list[Candidate]) -> str:
        survey, draft, data = self._survey, self.draft, self.draft.section("data")
        data.set("source", self._source, "relative to this file")
        arm = found[0].column.name
        factors = find_factors(survey, found)
        arms = list(factors.levels) if factors else [arm]
        units = possible_units(survey, arms)
        unit = randomised_unit(units)
        switching = find_switching(survey, arms, self._clocks, unit)
        if switching and not factors:
            write_arm(draft, survey, found)
            write_switching(draft, switching)
            write_split(draft.section("split"), windows_per_arm(survey, arm, switching))
            # What came before one window may have come after another, so nothing is safe.
            self._metrics(arms, [switching.region], None, trusts_names=False)
            return "switchback"

        labels = [label for label in survey.tally(arm) if label]
        if not factors and (table := find_arms_table(self._data, labels)):
            factors = table[1]
            data.set("arm", arm, "which arm each row got")
            draft.section("factorial").set("table", path_from(self._folder, table[0]))
        if factors:
            write_factors(draft, factors)
        else:
            write_arm(draft, survey, found)
            write_split(draft.section("split"), units_per_arm(survey, arm, unit))
        if switching:
            data.ask("unit", "The levels change over time. Add a column of periods, and name it.")
        else:
            write_unit(data, unit, units)
        has_outcomes = self._metrics(arms, [arm], unit, can_join=bool(unit and self._clocks))
        if unit and self._clocks and not has_outcomes:
            write_events(draft, self._data, self._folder, unit.name, arm)
        write_exposure_time(data, self._clocks, is_needed=not has_outcomes)
        return "factorial" if factors else "ab"

    def _history(self) -> str:
        survey, data = self._survey, self.draft.section("data")
        doubt = (
            "No column looks randomised, so the table is taken as history to plan from. If it "
            "holds a test, rename this key to source, and name the arm's column."
        )
        data.guess("history", self._source, doubt)
        data.offer("source", "results.csv", "the test's rows, once it has run")
        data.offer("arm", "variant")
        units = possible_units(survey, [])
        unit = history_unit(units)
        regions = [x for x in survey.columns.values() if x.labels and x.distinct > 1]
        regions = [x for x in regions if names.says(x.name, names.REGION)]
        if regions and self._clocks and not (unit and unit.is_person):
            design, region = "switchback", min(regions, key=lambda item: item.distinct).name
            data.set("region", region, "each region gets a schedule of its own")
            write_clock(data, self._clocks[0], "places each row in a window")
            doubt = "Regions and times, but no users, suggest a switchback. Choose its window."
            self.draft.section("switchback").guess("window", timedelta(hours=2), doubt)
            self._metrics([], [region], None, trusts_names=False)
        else:
            design = "ab"
            write_unit(data, unit, units)
            write_exposure_time(data, self._clocks, is_needed=False)
            self._metrics([], [], unit)
        primary = next(item for item in self.draft.sections if item.path[0] == "metrics")
        primary.guess("relative_mde", _PLANNED_LIFT, "The smallest lift that matters; 0.05 is 5%.")
        return design

    def _metrics(
        self,
        arms: list[str],
        taken: list[str | None],
        unit: Unit | None,
        trusts_names: bool = True,
        can_join: bool = False,
    ) -> bool:
        """Write the table's own metrics, and say whether it has any."""
        survey = self._survey
        per = None if unit and unit.is_person else head_count(survey)
        design = [name for name in (*arms, *taken, unit and unit.name, per) if name]
        columns = sort_columns(survey, design, arms)
        if not columns.outcomes:
            if not can_join:
                question = f"No column looks like an outcome. It has {listed(survey.columns)}."
                self.draft.section("metrics", "outcome").ask("mean", question)
            return False
        # A running total such as orders_before takes in the test from a unit's second row on.
        safe = [x for x in columns.before if trusts_names and is_constant_within(survey, x, unit)]
        write_metrics(self.draft, survey, columns, safe, per)
        return True


def _refuse_summary(survey: Survey) -> None:
    """Its rows are not units, and an analysis of them as units would look sound."""
    by_subject: dict[tuple[str, ...], dict[int, str]] = {}
    for name in survey.columns:
        for number, kind in enumerate(_MOMENTS):
            if kind.intersection(parts := names.words(name)):
                subject = tuple(word for word in parts if word not in kind)
                by_subject.setdefault(subject, {})[number] = name
    if any(names.says(name, names.PERSON) and names.names_an_id(name) for name in survey.columns):
        return
    for own in by_subject.values():
        if len(found := by_subject.get((), {}) | own) == len(_MOMENTS):
            raise ArmwiseError(
                f"The table has {listed(found.values())}, so it seems to hold summaries and not "
                "rows. Give init the rows, or write a file that sets summary under [data]."
            )

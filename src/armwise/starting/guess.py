"""From a surveyed table to the draft of its experiment file."""

from datetime import timedelta
from pathlib import Path

from armwise.common.new_file import path_from
from armwise.data.survey import Survey
from armwise.errors import ArmwiseError
from armwise.starting import vocabulary as names
from armwise.starting.arms import Candidate, candidates, write_arm, write_split
from armwise.starting.draft import Draft
from armwise.starting.factors import find_factors, write_factors
from armwise.starting.metrics import head_count, sort_columns, write_metrics
from armwise.starting.neighbours import find_arms_table, write_events
from armwise.starting.switching import (
    find_switching,
    switched_column,
    windows_per_arm,
    write_switching,
)
from armwise.starting.times import clocks, write_clock, write_exposure_time
from armwise.starting.units import (
    Unit,
    history_unit,
    is_constant_within,
    possible_units,
    randomised_unit,
    units_per_arm,
    write_unit,
)
from armwise.text import listed

_PLANNED_LIFT = 0.05
_MOMENTS = ({"count", "n", "units"}, {"mean", "avg"}, {"variance", "var", "std", "sd", "dev"})


class Guess:
    """`data` is the table's path, and `folder` is where the experiment file will be."""

    def __init__(self, survey: Survey, data: Path, folder: Path) -> None:
        _refuse_summary(survey)
        self._survey, self._data, self._folder = survey, data, folder
        self._clocks, self.draft = clocks(survey), Draft()
        found = candidates(survey)
        if not (found and found[0].is_named) and (item := switched_column(survey, self._clocks)):
            found = [Candidate(item, is_switched=True)]
        self.is_history = not found
        self.design = self._experiment(found) if found else self._history()
        self.draft.section().set("design", self.design, '"ab", "switchback" or "factorial"')

    def _experiment(self, found: list[Candidate]) -> str:
        survey, draft, data = self._survey, self.draft, self.draft.section("data")
        data.set("source", path_from(self._folder, self._data), "relative to this file")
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
        data.guess("history", path_from(self._folder, self._data), doubt)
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

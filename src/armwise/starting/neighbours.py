"""Tables in the same folder that complete an experiment: its arms table, or its events."""

import glob
from collections.abc import Collection, Iterator
from pathlib import Path

from armwise.common.new_file import path_from
from armwise.data.labels import as_labels
from armwise.data.survey import open_survey
from armwise.data.unknown_header import all_names
from armwise.errors import ArmwiseError
from armwise.spec.limits import MOST_ARMS
from armwise.starting import vocabulary as names
from armwise.starting.draft import Draft
from armwise.starting.factors import Factors
from armwise.starting.metrics import sort_columns
from armwise.starting.times import holds_times
from armwise.text import loose, natural_order, quoted

_ENDINGS = (".csv", ".tsv", ".csv.gz", ".parquet")
_MOST_FILES, _LARGEST_ARMS_TABLE = 30, 200_000
_ARMS_COLUMNS = ("arm", "share", "held_out")


def stem_of(path: Path) -> str:
    return (
        "experiment"
        if glob.has_magic(path.name) and not path.exists()
        else (Path(path.name.removesuffix(".gz")).stem)
    )


def _tables_beside(data: Path, largest: float = float("inf")) -> Iterator[tuple[Path, list[str]]]:
    found = (path for path in data.parent.glob("*") if path.name.lower().endswith(_ENDINGS))
    files = [path for path in found if path.is_file() and not path.match(data.name)]
    for path in sorted(path for path in files if path.stat().st_size < largest)[:_MOST_FILES]:
        try:
            yield path, all_names(str(path))
        except ArmwiseError:
            continue  # a table that the user did not ask about must not stop the command


def find_arms_table(data: Path, labels: Collection[str]) -> tuple[Path, Factors] | None:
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


def write_events(draft: Draft, data: Path, folder: Path, unit: str, arm: str) -> None:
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

"""A document's lists as tidy pandas frames."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_JOINED = {"harms": ", ", "conditions": " and ", "complete": ", "}


@dataclass(frozen=True)
class Rows:
    """A list in a document, by its keys. Rows also get the `labels` of whatever holds them."""

    path: str  # such as "effects.path"
    labels: str = ""  # such as "metric arm"; "level:segment_level" renames one

    def frame(self, document: Mapping[str, Any]) -> Any:
        import pandas

        rows = [dict(document)]
        labels = [(label.split(":")[0], label.split(":")[-1]) for label in self.labels.split()]
        for depth, key in enumerate(self.path.split(".")):
            rows = [
                {new: row[old] for old, new in labels if depth and old in row} | item
                for row in rows
                for item in _as_list(row.get(key))
            ]
        frame = pandas.json_normalize(list(map(_without_lists, rows)), sep="_")
        # A record that only some rows have leaves an empty column under its own name.
        nested = {key for row in rows for key, value in row.items() if isinstance(value, dict)}
        frame = frame.drop(columns=list(nested), errors="ignore")
        if rows and isinstance(rows[0].get("date"), str):
            frame["date"] = pandas.to_datetime(frame["date"])
        return frame


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _without_lists(row: Mapping[str, Any]) -> dict[str, Any]:
    tidy: dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, dict):
            tidy[key] = _without_lists(value)
        elif not isinstance(value, list):
            tidy[key] = value
        elif key in _JOINED:
            tidy[key] = _JOINED[key].join(value)
    return tidy

"""A learned policy, and the recommendations that it gives."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from armwise.policy import report
from armwise.policy.result import Policy
from armwise.render import terminal
from armwise.results.base import Rows, Tables
from armwise.sql.connections import one_session
from armwise.text import counted, printable

Out = Any

if TYPE_CHECKING:
    from armwise.policy.learn import Everyone
    from armwise.policy.recommendations import Columns, Recommender
    from armwise.policy.study import People


@dataclass(frozen=True, repr=False, eq=False)
class Recommendations:
    """A row per unit. `columns` are NumPy arrays by name."""

    columns: "Columns"
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __repr__(self) -> str:
        title = f"Recommendations for {counted(len(self), 'unit')}: {', '.join(self.columns)}"
        return "\n".join(map(printable, [title, *self.notes]))

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(self.columns)


@dataclass(frozen=True)
class Advisor:
    recommender: "Recommender"
    everyone: "Everyone"
    home: Path
    tables: tuple[object, ...]  # those passed in, which must not be written over

    def recommend(self, users: object, out: Out) -> Recommendations:
        from armwise.io.writing import write_table
        from armwise.policy.recommendations import new_units
        from armwise.sql.table import concatenated

        notes: list[str] = []
        path, own = None if out is None else self._path(out, users), self.recommender
        with (
            one_session(),
            nullcontext(self.everyone())
            if users is None
            else new_units(own.spec.data, own.columns, users) as people,
        ):
            batches = list(self._batches(people, notes))
        columns = {name: concatenated([own[name] for own in batches]) for name in batches[0]}
        if path:
            write_table(columns, path)
        return Recommendations(columns, tuple(notes))

    def write(self, people: Iterable["People"], out: str | PathLike[str]) -> tuple[int, list[str]]:
        """In bounded memory. Returns the number of units, and the notes on them."""
        from armwise.io.writing import write_batches

        notes: list[str] = []
        return write_batches(self._batches(people, notes), self._path(out)), notes

    def _batches(self, people: Iterable["People"], notes: list[str]) -> Iterator["Columns"]:
        for batch in people:
            notes[:] = batch.notes
            yield self.recommender.table(batch)

    def _path(self, out: str | PathLike[str], users: object = None) -> Path:
        from armwise.io.overwrite import output_path
        from armwise.policy.recommendations import recommendations_output

        spec = self.recommender.spec
        return output_path(
            out, recommendations_output(spec), spec, self.home, [*self.tables, users]
        )


class PolicyView(Policy):
    """Who should get which policy, and what that is worth. Print it to read it."""

    def __init__(self, record: Policy, advisor: Advisor) -> None:
        vars(self).update(vars(record), _advisor=advisor)

    _tables: ClassVar[Tables] = {
        "values": Rows("values"),
        "gains": Rows("gains"),
        "policies": Rows("policies"),
        "segments": Rows("segments"),
        "models": Rows("models"),
        "checks": Rows("checks"),
    }

    def parts(self) -> terminal.Parts:
        return report.parts(self)

    def recommend(self, users: object = None, *, out: Out = None) -> Recommendations:
        """What `recommended` gives a table of new users; by default, the experiment's own.

        Rows come sorted, so join them on the unit. `out` is a CSV or Parquet file to write.
        """
        return self._advisor.recommend(users, out)

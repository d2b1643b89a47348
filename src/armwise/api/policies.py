"""A learned policy, and the recommendations that it gives."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from armwise.api.base import Out
from armwise.api.result import Shown, Tables
from armwise.api.tables import Rows
from armwise.report import personalization, terminal
from armwise.results.personalization import Personalized
from armwise.text import counted, printable

if TYPE_CHECKING:
    from armwise.personalization.recommending import Columns, People, Recommender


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
    people: "People"  # the experiment's
    home: Path
    tables: tuple[object, ...]  # those passed in, which must not be written over

    def recommend(self, users: object, out: Out) -> Recommendations:
        from armwise.common.outputs import output_path
        from armwise.data.table_file import write_table

        people = self.people if users is None else self.recommender.read(users)
        columns = self.recommender.table(people)
        if out is not None:
            spec = self.recommender.spec
            write_table(columns, output_path(out, spec, self.home, [*self.tables, users]))
        return Recommendations(columns, people.notes)


class Policy(Shown, Personalized):
    """Who should get which policy, and what that is worth. Print it to read it."""

    def __init__(self, record: Personalized, advisor: Advisor) -> None:
        super().__init__(**vars(record))
        self._advisor = advisor

    _tables: ClassVar[Tables] = {
        "values": Rows("values"),
        "gains": Rows("gains"),
        "policies": Rows("policies"),
        "segments": Rows("segments"),
        "models": Rows("models"),
        "checks": Rows("checks"),
    }

    def parts(self) -> terminal.Parts:
        return personalization.parts(self)

    def recommend(self, users: object = None, *, out: Out = None) -> Recommendations:
        """What `recommended` gives a table of new users; by default, the experiment's own.

        Rows come sorted, so join them on the unit. `out` is a CSV or Parquet file to write.
        """
        return self._advisor.recommend(users, out)

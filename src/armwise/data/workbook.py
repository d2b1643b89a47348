"""A workbook's table as CSV, so that it is read by the same rules as any other."""

import csv
from collections.abc import Collection
from itertools import chain
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from armwise.data.delimited import LINES_SEARCHED
from armwise.errors import ArmwiseError
from armwise.text import listed, loose, quoted


def workbook_as_csv(path: Path, wanted: Collection[str], copy: Path) -> None:
    """Copy the visible sheet that has the most of the wanted columns."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            shown = (s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible)
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in shown}
            heads = {name: sheet.to_python(nrows=LINES_SEARCHED) for name, sheet in sheets.items()}
            names = set(map(loose, wanted))
            fits = {
                name: len(names & {loose(str(cell)) for cell in chain(*head)})
                for name, head in heads.items()
                if head
            }
            best = [name for name, fit in fits.items() if fit == max(fits.values())]
            if len(best) > 1 and (fits[best[0]] or not wanted):
                raise ArmwiseError(
                    f"In {quoted(path.name)}, the table may be on the sheet {listed(best, 'or')}. "
                    "Save that sheet as a file of its own, or hide the others."
                )
            rows = sheets[best[0]].to_python(skip_empty_area=False) if best else []
    except (CalamineError, OSError) as error:
        raise ArmwiseError(f"Cannot read {quoted(path.name)}: {error}. Save it again.") from None
    with copy.open("w", encoding="utf-8", newline="") as out:
        csv.writer(out, lineterminator="\n").writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> str:
    """A workbook stores the id 7 as 7.0."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)

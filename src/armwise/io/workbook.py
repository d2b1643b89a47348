"""A workbook's table as CSV, so that it is read by the same rules as any other."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Collection
from itertools import chain
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from armwise.errors import ArmwiseError
from armwise.io.delimited import LINES_SEARCHED
from armwise.text import listed, loose, quoted

# A stored number like 1.234 gets one more zero, so that its point cannot pass for a thousands mark.
LIKE_THOUSANDS = r"-?[1-9]\d{0,2}\.\d{3}"
_LONGEST_EXACT = 1e15  # a spreadsheet keeps 15 digits


def workbook_as_csv(path: Path, wanted: Collection[str], copy: Path) -> None:
    """Copy the visible sheet that has the most of the wanted columns."""
    try:
        with CalamineWorkbook.from_object(_with_errors_as_text(path)) as book:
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
    except (CalamineError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise ArmwiseError(f"Cannot read {quoted(path.name)}: {error}. Save it again.") from None
    with copy.open("w", encoding="utf-8", newline="") as out:
        csv.writer(out, lineterminator="\n").writerows(map(_as_text, row) for row in rows)


def _with_errors_as_text(path: Path) -> io.BytesIO:
    """Calamine would make a blank of a cell like #DIV/0!."""
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as book, zipfile.ZipFile(copy, "w") as out:
        for name in book.namelist():
            part = book.read(name)
            out.writestr(name, part.replace(b' t="e"', b' t="str"') if "sheet" in name else part)
    copy.seek(0)
    return copy


def _as_text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    if abs(cell) >= _LONGEST_EXACT:
        return f"{cell:.16e}"  # as an id, it shows that it may have lost digits
    # A workbook stores the id 7 as 7.0.
    return f"{cell}0" if re.fullmatch(LIKE_THOUSANDS, str(cell)) else str(cell).removesuffix(".0")

"""armwise init"""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from armwise.cli.app import Json, app
from armwise.render import terminal
from armwise.results.base import as_json as to_json
from armwise.text import counted, printable

if TYPE_CHECKING:
    from armwise.cli.init.first_file import FirstFile

_DESIGNS = {"ab": "an A/B test", "switchback": "a switchback", "factorial": "a factorial test"}
_COLUMNS = ("arm", "control", "unit", "region", "time")


@app.command
def init(data: str, /, *, out: Path | None = None, as_json: Json = False) -> None:
    """Look at a table, and write a commented experiment file for it.

    Example: `armwise init checkout.csv --out mine.toml`

    Parameters
    ----------
    data
        A table's file, or a glob in quotes: a test's rows, or history to plan from. Or any other
        source, written as in the file: `'{ duckdb = "shop.duckdb", table = "exposures" }'`.
    out
        The file to write, which must be new. By default, the table's name with .toml, here.
    """
    from armwise.cli.init.first_file import write_first_file  # its engine would slow down --help

    written = write_first_file(data, out)
    if as_json:
        print(json.dumps(to_json(written), indent=2, default=lambda time: time.isoformat()))
    else:
        terminal.show(_parts(written))
        # Never folded, so that it can be copied.
        print(f"\nNext: armwise {written.command} {printable(shlex.quote(written.file))}")


def _parts(written: "FirstFile") -> terminal.Parts:
    settings, rows = written.settings, counted(written.rows, "row")
    yield terminal.text(f"Wrote {written.file}: {_DESIGNS[written.design]}, from {rows}.", "bold")
    found = {key: settings["data"].get(key) for key in _COLUMNS}
    found["window"] = settings.get("switchback", {}).get("window")
    found |= {key: ", ".join(settings.get(key, ())) for key in ("factors", "metrics")}
    for key, value in found.items():
        if value:
            yield terminal.indented(terminal.text(f"{key:<9}{value}"))
    for title, remarks in (("Fill in first", written.to_fill), ("Check", written.to_check)):
        if remarks:
            yield from (terminal.text(""), terminal.text(title, "bold"))
        for remark in remarks:
            yield terminal.indented(terminal.text(f"{remark.key}: {remark.message}"))

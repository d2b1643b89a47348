"""armwise init"""

import json
import shlex
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from armwise.cli.app import Json, app
from armwise.cli.init.draft import FILL_IN, Remark
from armwise.cli.init.guess import Guess, stem_of
from armwise.cli.init.survey import open_survey
from armwise.cli.schema import POINTER, write_schema_in
from armwise.errors import ArmwiseError
from armwise.io.overwrite import SETTINGS, require_replaceable, write_new
from armwise.render import terminal
from armwise.results.base import as_json as to_json
from armwise.text import counted, printable, quoted

_DESIGNS = {"ab": "an A/B test", "switchback": "a switchback", "factorial": "a factorial test"}
_COLUMNS = ("arm", "control", "unit", "region", "time")


@app.command
def init(data: str, /, *, out: Path | None = None, as_json: Json = False) -> None:
    """Look at a table, and write a commented experiment file for it.

    Example: `armwise init checkout.csv --out mine.toml`

    Parameters
    ----------
    data
        A table's file, or a glob in quotes: a test's rows, or history to plan from.
    out
        The file to write, which must be new. By default, the table's name with .toml, here.
    """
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


@dataclass(frozen=True)
class FirstFile:
    """What init wrote, and what the user must still do."""

    file: str
    design: str
    rows: int
    settings: dict[str, Any]
    to_fill: tuple[Remark, ...]
    to_check: tuple[Remark, ...]
    command: str  # the one to run next


def write_first_file(data: str, out: Path | None = None) -> FirstFile:
    table = Path(data).expanduser()
    path = (out or Path(f"{stem_of(table)}.toml")).expanduser()
    if path.suffix.lower() not in SETTINGS.suffixes:
        raise ArmwiseError(f"Cannot write {quoted(path)}. End the name after --out in .toml.")
    require_replaceable(path, replace(SETTINGS, elsewhere="Give another name with --out"))
    with open_survey(data) as survey:
        guess = Guess(survey, table, path.parent)
    guess.draft.section().set("name", path.stem, "salts the draw: give each test its own")
    sections = guess.draft.sections
    to_fill = tuple(remark for section in sections for remark in section.to_fill)
    to_check = tuple(remark for section in sections for remark in section.to_check)
    advice = f'Replace each "{FILL_IN}", and read' if to_fill else "Read"
    lines = [POINTER, f"# Guessed by armwise init. {advice} the lines marked CHECK."]
    lines += [line for section in sections for line in section.text()]
    write_schema_in(path.parent)
    write_new(path, lines)
    settings = tomllib.loads("\n".join(lines))
    command = "plan" if guess.is_history else "analyze"
    return FirstFile(str(path), guess.design, survey.rows, settings, to_fill, to_check, command)

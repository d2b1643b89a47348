"""Writing the first experiment file for a table."""

import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from armwise.common.earlier import SETTINGS, require_replaceable
from armwise.common.new_file import write_new
from armwise.data.survey import open_survey
from armwise.errors import ArmwiseError
from armwise.results.records import Document
from armwise.starting.draft import FILL_IN, Remark
from armwise.starting.guess import Guess
from armwise.starting.neighbours import stem_of
from armwise.starting.schema import POINTER, write_schema_in
from armwise.text import quoted


@dataclass(frozen=True)
class FirstFile(Document):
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

"""Writing a first experiment file for a table, with the schema for editors beside it."""

import os
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from armwise.cli.init.draft import FILL_IN, Remark
from armwise.cli.init.guess import Guess, stem_of
from armwise.cli.init.survey import open_survey
from armwise.errors import ArmwiseError
from armwise.io.overwrite import SETTINGS, path_from, require_replaceable, write_new
from armwise.io.sources import SAMPLED_ROWS
from armwise.io.streams import local_files
from armwise.io.writing import sole_writer
from armwise.spec.problems import explained
from armwise.spec.remote import Remote, StatedRows, stated_rows
from armwise.spec.schema import schema_text
from armwise.text import masked, quoted

# Hidden, so that no glob of tables takes it for one.
_BESIDE = ".armwise.schema.json"
POINTER = f"#:schema ./{_BESIDE}"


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
    stated = _stated(data)
    name = "experiment" if stated else stem_of(Path(data))
    path = (out or Path(f"{name}.toml")).expanduser()
    if path.suffix.lower() not in SETTINGS.suffixes:
        raise ArmwiseError(f"Cannot write {quoted(path)}. End the name after --out in .toml.")
    require_replaceable(path, replace(SETTINGS, elsewhere="Give another name with --out"))
    with open_survey(stated or data) as survey:
        table = _keys_of(stated, path.parent) if stated else Path(data).expanduser()
        guess = Guess(survey, table, path.parent)
    if stated and survey.rows == SAMPLED_ROWS:
        doubt = f"These guesses rest on a random {SAMPLED_ROWS:,} rows, where few units repeat."
        guess.draft.section("data").to_check.append(Remark("data.source", doubt))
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


def _stated(data: str) -> StatedRows | None:
    """The source, if it is written as a table of keys."""
    if not data.lstrip().startswith("{") or "=" not in data or Path(data[:200]).exists():
        return None
    try:
        keys = tomllib.loads(f"source = {data}")["source"]
    except tomllib.TOMLDecodeError as error:
        raise ArmwiseError(
            f"The source is not valid TOML: {error}. Write it in single quotes, like "
            """'{ adbc = "postgresql", uri = "$SHOP_DB", table = "exposures" }'."""
        ) from None
    if masked(keys) != keys:
        raise ArmwiseError(
            "init would write this source's password or options into a file. Put each in an "
            'environment variable, and name that, as in uri = "$SHOP_DB".'
        )
    with explained(Remote, "source"):
        return stated_rows(Remote.model_validate(keys), Path(), "source")


def _keys_of(stated: StatedRows, folder: Path) -> dict[str, object]:
    """The source, as a file in `folder` names it."""
    keys = stated.rows.model_dump(exclude_defaults=True, exclude={"folder"})
    start = path_from(folder, stated.folder.resolve())
    has_paths = local_files(stated) or not stated.rows.place
    return keys | {"folder": start} if has_paths and start != "." else keys


def write_schema_in(folder: Path) -> None:
    """Write the copy that `POINTER` names, so that an editor needs no network."""
    with sole_writer(folder / _BESIDE):
        if not os.path.lexists(folder / _BESIDE):
            write_new(folder / _BESIDE, [schema_text()])

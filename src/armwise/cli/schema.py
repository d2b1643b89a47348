"""armwise schema"""

import os
from pathlib import Path

from armwise.cli.app import app
from armwise.io.overwrite import write_new
from armwise.io.writing import sole_writer
from armwise.spec.schema import schema_text

# Hidden, so that no glob of tables takes it for one.
_BESIDE = ".armwise.schema.json"
POINTER = f"#:schema ./{_BESIDE}"


@app.command
def schema() -> None:
    """Print the experiment file's JSON Schema, for editors.

    Example: `armwise schema`
    """
    print(schema_text())


def write_schema_in(folder: Path) -> None:
    """Write the copy that `POINTER` names, so that an editor needs no network."""
    with sole_writer(folder / _BESIDE):
        if not os.path.lexists(folder / _BESIDE):
            write_new(folder / _BESIDE, [schema_text()])

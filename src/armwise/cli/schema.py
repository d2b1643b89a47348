"""armwise schema"""

from armwise.cli.app import app
from armwise.spec.schema import schema_text


@app.command
def schema() -> None:
    """Print the experiment file's JSON Schema, for editors.

    Example: `armwise schema`
    """
    print(schema_text())

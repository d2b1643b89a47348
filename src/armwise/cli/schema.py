"""armwise schema"""

from armwise.cli.app import app


@app.command
def schema() -> None:
    """Print the experiment file's JSON Schema, for editors.

    Example: `armwise schema`
    """
    from armwise.spec.schema import schema_text

    print(schema_text())

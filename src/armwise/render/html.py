"""A document as HTML that needs no network and no scripts."""

import platform
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from itertools import count

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from armwise.render.charts.canvas import NARROW, WIDE, as_svg
from armwise.render.document import CHECK_TONES, Chart, Code, Document, Table
from armwise.text import printable, without_passwords

_PACKAGES = ("armwise", "duckdb", "numpy", "scipy", "scikit-learn", "statsmodels")


def as_html(page: Document, call: str, files: Sequence[tuple[str, str]], *, whole: bool) -> str:
    """A whole file, or else an element for a notebook.

    `call` and `files`, each a name and a text, say how to get the result again.
    """
    numbers = count()

    def svg(chart: Chart, is_wide: bool) -> Markup:
        width = WIDE if is_wide else NARROW
        return Markup(as_svg(chart, width, f"{page.title} {width} {next(numbers)}"))

    versions = [f"{name} {version(name)}" for name in _PACKAGES]
    template = _environment().get_template("file.html" if whole else "page.html")
    return template.render(
        page=page,
        call=call,
        files=files,
        tones=CHECK_TONES,
        svg=svg,
        versions=[*versions, f"Python {platform.python_version()}"],
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("armwise.render"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["table"] = lambda block: isinstance(block, Table)
    environment.tests["code"] = lambda block: isinstance(block, Code)
    environment.filters["line"] = printable
    return environment


def _shown(value: object) -> object:
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    lines = without_passwords(value).split("\n")
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in lines)

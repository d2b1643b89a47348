"""Text that fits 80 columns, in which users' labels stay labels."""

import io
from collections.abc import Iterable, Sequence

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from armwise.text import printable

WIDTH = 80
Parts = Iterable[RenderableType]
# Of each decision, status and finding.
STYLES = {
    **dict.fromkeys(("ship", "personalize", "pass", "better", "within_margin"), "green"),
    **dict.fromkeys(("no_clear_answer", "single_policy", "warn"), "yellow"),
    **dict.fromkeys(("do_not_ship", "do_not_trust", "worse"), "red"),
    **dict.fromkeys(("constant", "no_estimate"), "dim"),
    "fail": "bold red",
    "unclear": "",
}


def show(parts: Parts) -> None:
    Console(width=WIDTH).print(Group(*parts))


def as_text(parts: Parts) -> str:
    page = io.StringIO()
    Console(file=page, width=WIDTH, color_system=None, force_jupyter=False).print(Group(*parts))
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines())


def text(words: str, style: str = "") -> Text:
    # A Text is never read as markup, so a label like [red] stays a label.
    return Text(printable(words), style, overflow="fold")


def indented(part: RenderableType) -> Padding:
    return Padding(part, (0, 0, 0, 2), expand=False)


def remarks(notes: Iterable[str]) -> Parts:
    return (indented(text(note, "dim")) for note in notes)


def footnotes(notes: Sequence[str]) -> Parts:
    return [Text(), *(text(note, "dim") for note in notes)] if notes else []


def figures_table(titles: Sequence[str], rows: Sequence[Sequence[str | Text]]) -> Padding:
    """Labels, then figures that keep their width; the labels fold into what is left."""
    table = Table(box=None, padding=(0, 1), pad_edge=False, header_style="dim")
    for index, title in enumerate(titles):
        is_words = index == 0 or isinstance(rows[-1][index], Text)
        header = Text("\n".join(map(printable, title.split("\n"))))
        table.add_column(header, justify="left" if is_words else "right", overflow="fold")
    for label, *cells in rows:
        table.add_row(text(str(label)), *(Text(c) if isinstance(c, str) else c for c in cells))
    widths = [
        2 + max(len(line) for row in [titles, *rows] for line in str(row[index]).split("\n"))
        for index in range(1, len(titles))
    ]
    table.columns[0].max_width = max(WIDTH - 2 - sum(widths), 8)
    return indented(table)

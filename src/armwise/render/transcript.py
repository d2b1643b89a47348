"""A page from a result's terminal form, so that the two cannot differ in a word or a digit."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from rich import table as rich
from rich.padding import Padding
from rich.text import Text

from armwise.render.document import Chart, Page, Section, Table, Tone, Verdict, Words
from armwise.render.terminal import Parts
from armwise.results.analysis import Check
from armwise.text import printable

_TONES: dict[str, Tone] = {"green": "good", "red": "bad", "yellow": "caution"}


def page_of(
    parts: Parts,
    verdict: Verdict,
    charts: Iterable[Chart],
    method: Sequence[str],
    checks: Sequence[Check] = (),
    lead: str = "At a glance",
) -> Page:
    """`lead` heads what comes before the terminal's first heading."""
    every = list(parts)
    opening = [part.plain for part in takewhile(_has_words, every) if isinstance(part, Text)]
    said = {printable(verdict.words), *(printable(check.message) for check in checks)}
    sections, notes = _sections(every[len(opening) :], lead, tuple(said))
    for chart in charts:
        _section_for(chart.topic, sections).charts.append(chart)
    title, *about = (line.removeprefix(printable(verdict.words)).strip() for line in opening)
    return Page(
        title=title,
        about=list(filter(None, about)),
        verdict=replace(verdict, words=_without_failures(verdict.words, checks)),
        checks=checks,
        sections=[section for section in sections if section.blocks or section.charts],
        method=[*method, *notes],
    )


def _without_failures(verdict: str, checks: Sequence[Check]) -> str:
    """They stand right below it."""
    for check in checks:
        verdict = verdict.replace(f" {check.message}", "") if check.status == "fail" else verdict
    return verdict


def _sections(parts: Parts, lead: str, said: tuple[str, ...]) -> tuple[list[Section], list[str]]:
    """The sections and the footnotes, without the verdict and the checks."""
    sections, notes = [Section(lead)], []
    for outer in parts:
        part = outer.renderable if isinstance(outer, Padding) else outer
        if isinstance(part, rich.Table):
            # Only the checks come without a header.
            sections[-1].blocks += [_table(part)] if part.show_header else []
        elif not isinstance(part, Text) or not part.plain or part.plain.endswith(said):
            continue
        elif part is outer and (heading := _heading(part)):
            sections.append(heading)
        elif part is outer and part.style == "dim":
            notes.append(part.plain)
        else:
            sections[-1].blocks.append(_words(part))
    return sections, notes


def _has_words(part: object) -> bool:
    return isinstance(part, Text) and bool(part.plain)


def _heading(line: Text) -> Section | None:
    bold = [span.end for span in line.spans if span.style == "bold"]
    if not bold and line.style != "bold":
        return None
    end = bold[0] if bold else len(line)
    return Section(line.plain[:end].strip(), line.plain[end:].strip())


def _words(cell: object) -> Words:
    style = str(cell.style).split() if isinstance(cell, Text) else []
    tone: Tone = next((_TONES[word] for word in style if word in _TONES), "plain")
    return Words(str(cell), tone, "dim" in style)


def _table(table: rich.Table) -> Table:
    return Table(
        [" ".join(str(column.header).split()) for column in table.columns],
        [column.justify == "right" for column in table.columns],
        list(zip(*(map(_words, column.cells) for column in table.columns), strict=True)),
    )


def _section_for(topic: str, sections: list[Section]) -> Section:
    """The section with that heading, or else a new one. A topic that ends in … is a beginning."""
    if not topic:
        return sections[0]
    topic = printable(topic).strip()
    found = [one for one in sections[1:] if topic in (one.title, f"{one.title} {one.about}")]
    if topic.endswith("…"):
        found += [one for one in sections[1:] if one.title.startswith(topic[:-1])]
    if not found:
        sections.append(Section(topic.rstrip(":…")))
    return found[0] if found else sections[-1]

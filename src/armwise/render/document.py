"""What a page is made of."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from matplotlib.figure import Figure

from armwise.results.analysis import Check

Tone = Literal["good", "bad", "caution", "plain"]
Draw = Callable[[Figure], None]


@dataclass(frozen=True)
class Words:
    text: str
    tone: Tone = "plain"
    is_aside: bool = False
    is_code: bool = False


@dataclass(frozen=True)
class Table:
    titles: Sequence[str]
    is_figure: Sequence[bool]  # of each column
    rows: Sequence[Sequence[Words]]


@dataclass(frozen=True)
class Chart:
    """`topic` is the heading that it goes under; without one, it leads the evidence."""

    title: str
    caption: str
    draw: Draw
    topic: str = ""
    is_wide: bool = False


@dataclass
class Section:
    title: str
    about: str = ""
    charts: list[Chart] = field(default_factory=list)
    blocks: list[Words | Table] = field(default_factory=list)


@dataclass(frozen=True)
class Verdict:
    label: str
    words: str
    tone: Tone = "plain"

    @property
    def paragraphs(self) -> list[tuple[str, str]]:
        """Each line's first clause, if more follows, and its rest."""
        return re.findall(r'(?m)^((?:"[^"\n]*"|[^"\n])*?[.:](?= ))?(.+)$', self.words)


@dataclass(frozen=True, kw_only=True)
class Page:
    title: str
    about: Sequence[str]
    verdict: Verdict
    checks: Sequence[Check]
    sections: Sequence[Section]
    method: Sequence[str]

    @property
    def charts(self) -> list[Chart]:
        return [chart for section in self.sections for chart in section.charts]


@dataclass(frozen=True)
class Recipe:
    """What it takes to get the result again."""

    call: str
    files: Sequence[tuple[str, str]]  # each one's name and text

"""Words and limits that the pages share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from armwise.pages.content import Chart, Tone, Verdict
from armwise.results.records import Finding

Item = TypeVar("Item")

MOST_CHARTED = 8
TONES: dict[Finding, Tone] = {
    "better": "good",
    "within_margin": "good",
    "worse": "bad",
    "unclear": "plain",
    "constant": "plain",
    "no_estimate": "plain",
}
_DECISIONS: dict[str, Tone] = {
    "ship": "good",
    "personalize": "good",
    "no_clear_answer": "caution",
    "single_policy": "caution",
}


def verdict_of(decision: str, words: str) -> Verdict:
    return Verdict("Verdict", words, _DECISIONS.get(decision, "bad"))


def change_in(metric: str) -> str:
    return f"Change in {metric}, in its own units"


def per_metric(items: Sequence[Item], charts: Callable[[Item], Iterable[Chart]]) -> Iterator[Chart]:
    """The charts of the first few items. The last one says so if there are more."""
    drawn = [chart for item in items[:MOST_CHARTED] for chart in charts(item)]
    if drawn and len(items) > MOST_CHARTED:
        more = f" Only {MOST_CHARTED} of the {len(items):,} have charts of this kind."
        drawn[-1] = replace(drawn[-1], caption=drawn[-1].caption + more)
    return iter(drawn)

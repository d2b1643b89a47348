"""The page of each kind of result."""

from armwise.pages.content import Page, Verdict
from armwise.pages.transcript import page_of
from armwise.report.terminal import Parts


def page_for(record: object, parts: Parts) -> Page:
    words = getattr(record, "verdict", None) or getattr(record, "recommendation", "See below.")
    return page_of(parts, Verdict("Result", words), [], [], getattr(record, "checks", ()))

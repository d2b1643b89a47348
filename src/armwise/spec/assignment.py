"""The [assignment] section, and the [[phases]] in which the split changed."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import Field

from armwise.spec.fields import Number, Positive, Section, Table
from armwise.spec.times import Moment


class Phase(Section):
    """Units first exposed from `start` on are split like this; before any phase, by [split]."""

    start: Moment
    split: Table[Positive]


class Assignment(Section):
    traffic: Annotated[Number, Field(ge=0, le=1)] = 1.0


def check_assignment(
    design: str, split: Mapping[str, float] | None, phases: Sequence[Phase], settings: Assignment
) -> None:
    if design != "ab" and phases:
        raise ValueError('[[phases]] need design = "ab".')

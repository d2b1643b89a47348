"""The [assignment] section, and the [[phases]] in which the split changed."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Annotated

from pydantic import Field

from armwise.spec.fields import Flag, Name, Number, Positive, Section, Table
from armwise.spec.limits import MOST_ARMS, at_most
from armwise.spec.times import Moment
from armwise.text import listed

Fraction = Annotated[Number, Field(ge=0, le=1)]
Split = Annotated[Table[Positive], at_most(MOST_ARMS, "arms")]


class Phase(Section):
    """Units first exposed from `start` on are split like this; before any phase, by [split]."""

    start: Moment
    split: Split


class Assignment(Section):
    traffic: Fraction = 1.0
    layer: Name | None = None
    slice: tuple[Fraction, ...] | None = None
    stratify: Flag | None = None  # by default, whenever data.strata is set

    @property
    def share(self) -> float:
        """Of all units, that are enrolled."""
        return self.traffic * (self.slice[1] - self.slice[0] if self.slice else 1)


def check_assignment(
    split: Mapping[str, float] | None, phases: Sequence[Phase], settings: Assignment
) -> None:
    if (settings.layer is None) != (settings.slice is None):
        raise ValueError(
            "assignment.layer and assignment.slice go together. Name the layer, and this "
            'experiment\'s part of it, such as layer = "checkout" and slice = [0, 0.5].'
        )
    part = settings.slice
    if part is not None and not (len(part) == 2 and part[0] < part[1]):
        raise ValueError(
            f"assignment.slice = {list(part)} is not a part of the layer. Give its start and a "
            "larger end, such as [0, 0.5]."
        )
    if phases:
        _check_phases(split or phases[0].split, "[split]" if split else "the first", phases)


def _check_phases(arms: Mapping[str, float], source: str, phases: Sequence[Phase]) -> None:
    for phase in phases:
        if len(phase.split) < 2 or set(phase.split) != set(arms):
            raise ValueError(
                f"The phase that starts at {phase.start.isoformat()} lists "
                f"{listed(phase.split) if phase.split else 'no arm'}. Give every phase a share "
                f"for each arm of {source}, the control too."
            )
    if len({phase.start.tzinfo is None for phase in phases}) > 1:
        raise ValueError("Some [[phases]] start at a time with an offset. Write them all alike.")
    for earlier, later in pairwise(phases):
        if later.start <= earlier.start:
            raise ValueError(
                f"The phase that starts at {later.start.isoformat()} follows the one at "
                f"{earlier.start.isoformat()}. List [[phases]] in order, each with its own start."
            )

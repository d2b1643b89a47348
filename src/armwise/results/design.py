"""A factorial design, and what it can and cannot tell apart."""

from dataclasses import dataclass

from armwise.results.records import Document


@dataclass(frozen=True, kw_only=True)
class DesignArm:
    arm: str
    levels: dict[str, str]  # empty for a control, and in an A/B test
    share: float
    held_out: bool


@dataclass(frozen=True, kw_only=True)
class PartialAlias:
    term: str
    weight: float  # the share of that interaction's size by which it biases the estimate


@dataclass(frozen=True, kw_only=True)
class Alias:
    term: str
    estimated: bool  # false for an undeclared interaction
    complete: tuple[str, ...]
    partial: tuple[PartialAlias, ...]  # the strongest
    partial_count: int
    message: str


@dataclass(frozen=True, kw_only=True)
class FactorialDesign(Document):
    name: str
    construction: str
    description: str
    policies: int  # forbidden ones included
    parameters: int
    orthogonal: bool
    minimum_aberration: bool  # whether that is assured
    resolution: int | None
    word_lengths: dict[str, float]  # by length
    d_efficiency: float
    arms: tuple[DesignArm, ...]
    aliases: tuple[Alias, ...]
    exposed: tuple[str, ...]  # undeclared interactions that would show in a held-out arm
    unseen: tuple[str, ...]  # those that would show in no arm
    notes: tuple[str, ...]

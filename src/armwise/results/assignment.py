"""How many of a list of units each arm got."""

from dataclasses import dataclass
from typing import Literal

from armwise.results.design import Alias, DesignArm
from armwise.results.records import Document


@dataclass(frozen=True, kw_only=True)
class ArmUnits(DesignArm):
    units: int


@dataclass(frozen=True, kw_only=True)
class Assigned(Document):
    name: str
    method: Literal["hash", "stratified"]
    hash_version: int
    units: int  # distinct ones in the list
    enrolled: int
    arms: tuple[ArmUnits, ...]
    aliases: tuple[Alias, ...] = ()  # of a factorial design
    notes: tuple[str, ...]

"""The [factors] and [factorial] sections."""

from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from armwise.errors import ArmwiseError
from armwise.spec.fields import (
    Count,
    FrozenMap,
    Label,
    Location,
    Name,
    Names,
    Positive,
    Section,
    Share,
    Table,
)
from armwise.spec.limits import MOST_GROUPS, MOST_RULES, at_most
from armwise.text import folded, joined, listed, loose, quoted, spelling, suggestion

MOST_FACTORS, MOST_LEVELS = 127, 50
# An arms table has these columns beside the factors.
_RESERVED = ("arm", "share", "held_out")


def _as_level(value: object) -> object:
    """Discounts of 0.1 and 0.25 are often written without quotes."""
    return repr(value).removesuffix(".0") if isinstance(value, float) else value


def _distinct(levels: tuple[str, ...]) -> tuple[str, ...]:
    levels = tuple(level.strip() for level in levels)
    if not 2 <= len(levels) <= MOST_LEVELS or "" in levels:
        raise ValueError(f"must list 2 to {MOST_LEVELS} levels, the baseline first, none blank.")
    if len(set(map(spelling, levels))) < len(levels):
        raise ValueError(f"lists {listed(levels)}, of which two are the same. List each once.")
    return levels


Level = Annotated[Label, BeforeValidator(_as_level)]
Levels = Annotated[tuple[Level, ...], AfterValidator(_distinct)]


class Factorial(Section):
    arms: Count | None = None
    """The number of fitted arms. Default: the fewest that work."""
    resolution: Annotated[Count, Field(ge=3)] | None = None
    """Take the smallest design with at least this resolution."""
    array: Name | None = None
    """"full", or a Taguchi array such as "L18"."""
    noise: Names = ()
    """Factors of an outer array, which every combination of the others meets."""
    held_out: Annotated[int, Field(strict=True, ge=0)] | None = None
    """Extra arms, launched only to test the model."""
    interactions: Annotated[tuple[Names, ...], at_most(MOST_RULES, "interactions")] = ()
    """Lists of factors whose interaction must be estimated."""
    forbid: Annotated[tuple[Table[Level], ...], at_most(MOST_RULES, "rules")] = ()
    """Combinations of levels that must not launch."""
    control_share: Share | None = None
    """The share of a control that gets no treatment."""
    shares: Table[tuple[Positive, ...]] = FrozenMap({})
    """Each level's share, in any scale, by factor, where factors were drawn by themselves."""
    table: Location | None = None
    """The arms table, as armwise assign writes it."""
    features: Names = ()
    """Columns from before the test that may change a unit's response."""
    groups: Annotated[Count, Field(ge=2, le=MOST_GROUPS)] = 10
    """In how many groups of users the held-out arms test the model."""
    mde: Table[Positive] = FrozenMap({})
    """The effect to plan for, by factor. Default: the metric's."""


def check_factorial(factors: Mapping[str, tuple[str, ...]], given: Factorial) -> None:
    """Refuse factors and settings that contradict each other."""
    if not 1 <= len(factors) <= MOST_FACTORS:
        raise ArmwiseError(
            f"[factors] has {len(factors)} factors. Give it 1 to {MOST_FACTORS}, each with its "
            'levels, such as discount = ["low", "high"].'
        )
    names = [loose(name) for name in (*_RESERVED, *factors)]
    for name in factors:
        if names.count(loose(name)) > 1:
            raise ArmwiseError(
                f"factors.{name} has the name of another factor, or of the columns "
                f"{listed(_RESERVED)} of an arms table. Rename it."
            )
    _require_factors("noise", given.noise, factors)
    declared = {" & ".join(name for name in factors if name in own) for own in given.interactions}
    _require_factors("mde", (name for name in given.mde if name not in declared), factors)
    for interaction in given.interactions:
        _require_factors("interactions", interaction, factors)
        if len(interaction) < 2:
            raise ArmwiseError(
                "factorial.interactions must be lists of two or more factors, such as "
                'interactions = [["spread", "discount"]].'
            )
    _check_forbidden(given.forbid, factors)
    _check_shares(given, factors)
    _check_size(given)
    _check_noise(given, factors)


def _check_shares(given: Factorial, factors: Mapping[str, tuple[str, ...]]) -> None:
    _require_factors("shares", given.shares, factors)
    if given.shares and given.table:
        raise ArmwiseError("factorial.shares and factorial.table both give the shares. Keep one.")
    for name, shares in given.shares.items():
        if len(shares) != len(factors[name]):
            raise ArmwiseError(
                f"factorial.shares needs a share for each level of {quoted(name)}, in the order "
                f"{listed(factors[name])}."
            )


def _check_size(given: Factorial) -> None:
    sizes = [f"factorial.{key}" for key in ("arms", "resolution", "array") if getattr(given, key)]
    if len(sizes) > 1:
        raise ArmwiseError(f"{joined(sizes)} each decide the number of arms. Keep one.")
    if given.forbid and (given.resolution or folded(given.array or "full") != "full"):
        raise ArmwiseError(
            f"{sizes[0]} asks for an orthogonal design, which cannot leave out the combinations "
            "in factorial.forbid. Set factorial.arms instead, or neither."
        )


def _check_noise(given: Factorial, factors: Mapping[str, object]) -> None:
    if len(given.noise) == len(factors):
        raise ArmwiseError("factorial.noise names every factor. Leave out those that you control.")
    for combination in given.forbid:
        if len({name in given.noise for name in combination}) > 1:
            raise ArmwiseError(
                f"factorial.forbid joins {listed(combination)}, but every policy must meet every "
                "setting of the noise factors. Remove that rule, or factorial.noise."
            )


def _check_forbidden(
    forbid: Iterable[Mapping[str, str]], factors: Mapping[str, tuple[str, ...]]
) -> None:
    for combination in forbid:
        if not combination:
            raise ArmwiseError(
                "factorial.forbid has an empty rule, which would forbid every policy. "
                'Write rules like { spread = "upfront", discount = "high" }.'
            )
        _require_factors("forbid", combination, factors)
        for name, level in combination.items():
            if level not in factors[name]:
                raise ArmwiseError(
                    f"factorial.forbid names {quoted(level)}, which is not a level of "
                    f"{quoted(name)}. Its levels are {listed(factors[name])}."
                )


def _require_factors(key: str, names: Iterable[str], factors: Mapping[str, object]) -> None:
    for name in names:
        if name not in factors:
            raise ArmwiseError(
                f"factorial.{key} names {quoted(name)}, which is not a factor."
                f"{suggestion(name, factors)} The factors are {listed(factors)}."
            )

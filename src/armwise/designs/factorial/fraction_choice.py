"""From the [factorial] settings to a fraction, or to the reason why there is none."""

import math
from collections.abc import Sequence

import numpy as np

from armwise.designs.factorial.arms import model_of
from armwise.designs.factorial.fractions import search
from armwise.designs.factorial.fractions.arrays import TAGUCHI
from armwise.designs.factorial.fractions.model import CandidateSet, FactorialModel
from armwise.designs.factorial.fractions.search import Fraction
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.limits import MOST_ARMS
from armwise.text import counted, folded, joined, listed, quoted

_FULL = "full"


def space_of(spec: ExperimentSpec) -> CandidateSet:
    """The experiment's candidate runs. Refuses rules that hide a factor's effect."""
    model, names = model_of(spec), list(spec.factors)
    longest = max(map(len, model.interactions), default=0)
    if 2**longest > MOST_ARMS or _parameters(model) > MOST_ARMS:
        raise ArmwiseError(
            f"These factors and interactions need more than {MOST_ARMS:,} arms, the most that an "
            "experiment may have. Drop some levels or interactions."
        )
    space = CandidateSet.of(model)
    if not len(space.candidates):
        raise ArmwiseError(
            "No policy was found that factorial.forbid allows. Remove some of its rules."
        )
    for (name, levels), used in zip(spec.factors.items(), space.candidates.T, strict=True):
        if unused := sorted(set(range(len(levels))) - set(used.tolist())):
            raise ArmwiseError(
                f"factorial.forbid leaves no policy with {name} = {quoted(levels[unused[0]])}. "
                "Remove that level from [factors], or loosen the rules."
            )
    if tied := [names[term[0]] for term in space.lost if len(term) == 1]:
        raise ArmwiseError(
            f"factorial.forbid ties {listed(tied)} to other factors, so that no arms could tell "
            "their effects apart. Loosen the rules, or make the tied factors one."
        )
    return space


def choose_fraction(spec: ExperimentSpec, space: CandidateSet) -> Fraction:
    """Construct the design that the [factorial] settings ask for."""
    if spec.factorial.noise:
        return _crossed(spec, space)
    return _choose(spec, space, spec.factorial.arms, MOST_ARMS)


def _parameters(model: FactorialModel) -> int:
    return 1 + sum(math.prod(model.levels[f] - 1 for f in term) for term in model.terms)


def _choose(spec: ExperimentSpec, space: CandidateSet, arms: int | None, most: int) -> Fraction:
    settings = spec.factorial
    if settings.array:
        return _named(space, settings.array, most)
    if settings.resolution:
        found = search.of_resolution(space, settings.resolution, most)
        if found is None:
            raise ArmwiseError(
                f"No design of resolution {settings.resolution} was found for these factors in "
                f"{most:,} arms or fewer. Lower factorial.resolution, or remove it and list the "
                "interactions that matter under factorial.interactions."
            )
        return found
    if arms is None:
        return search.smallest(space, most)
    if arms < space.coding.width:
        raise ArmwiseError(
            f"factorial.arms = {arms} is too few. {_need(space)} Raise it, remove it to let "
            "armwise choose, or drop some levels."
        )
    if arms > most and not (space.is_complete and len(space.candidates) <= most):
        raise ArmwiseError(f"factorial.arms = {arms} is too many. Use {most:,} at most.")
    return search.of_size(space, arms)


def _need(space: CandidateSet) -> str:
    count = space.coding.width
    interactions = ", and the interactions" if space.model.interactions else ""
    return (
        f"At least {count} arms are needed, one for each parameter: the baseline, every other "
        f"level{interactions}."
    )


def _named(space: CandidateSet, given: str, most: int) -> Fraction:
    """The full factorial or the Taguchi array that factorial.array names."""
    # Tables print the prime before the number or after it.
    plain = folded(given).replace("\u2032", "'")
    name = f"L'{plain[1:-1]}" if plain.endswith("'") else plain.upper()
    if plain == _FULL:
        if not space.is_complete or len(space.candidates) > most:
            raise ArmwiseError(
                f"These factors make {space.model.policy_count:,} policies, and a full factorial "
                f"may have {most:,}. Remove factorial.array to launch a fraction. {_need(space)}"
            )
        return search.full(space)
    if name not in TAGUCHI:
        raise ArmwiseError(
            f"factorial.array = {quoted(given)} is not a known array. Use "
            f"{listed([_FULL, *TAGUCHI], 'or')}; or set factorial.arms instead."
        )
    size, shape = TAGUCHI[name]
    if size < space.coding.width:
        raise ArmwiseError(f"{name} has {size} arms. {_need(space)} Choose a larger array.")
    if (found := search.on_array(space, name)) is None:
        columns = joined(
            f"{counted(n, 'column')} of {levels} levels" for levels, n in shape.items()
        )
        raise ArmwiseError(
            f"These factors{' and interactions' if space.model.interactions else ''} could not be "
            f"placed on {name}, which has {columns}. Choose another array, or replace "
            f"factorial.array with arms = {size}."
        )
    return found


def _crossed(spec: ExperimentSpec, space: CandidateSet) -> Fraction:
    """Cross an inner array, which the settings shape, with the smallest one for the noise."""
    arms, model = spec.factorial.arms, space.model
    noise = [f for f, name in enumerate(spec.factors) if name in spec.factorial.noise]
    control = [f for f in range(len(model.levels)) if f not in noise]
    inner_space, outer_space = (
        CandidateSet.of(_restricted(model, part)) for part in (control, noise)
    )
    outer = search.smallest(outer_space, MOST_ARMS)
    size, fewest = len(outer.runs), inner_space.coding.width
    if arms is not None and (arms % size or not fewest * size <= arms <= MOST_ARMS):
        raise ArmwiseError(
            f"factorial.arms = {arms} does not fit the noise factors, whose {size} settings every "
            f"other policy meets. Use a multiple of {size} from {fewest * size} to {MOST_ARMS:,}."
        )
    too_many = ArmwiseError(
        f"Crossed with {size} settings of the noise factors, the design needs more than "
        f"{MOST_ARMS:,} arms. Name fewer under factorial.noise."
    )
    if fewest * size > MOST_ARMS:
        raise too_many
    inner = _choose(spec, inner_space, arms and arms // size, MOST_ARMS // size)
    if len(inner.runs) * size > MOST_ARMS:
        raise too_many
    return search.crossed(inner.runs, outer.runs, np.argsort(control + noise))


def _restricted(model: FactorialModel, factors: Sequence[int]) -> FactorialModel:
    """The model of some of the factors."""
    position = {factor: index for index, factor in enumerate(factors)}
    interactions = [
        tuple(position[f] for f in term if f in position) for term in model.interactions
    ]
    return FactorialModel(
        tuple(model.levels[factor] for factor in factors),
        tuple(term for term in interactions if len(term) > 1),
        tuple(
            tuple((position[factor], level) for factor, level in rule)
            for rule in model.forbidden
            if rule[0][0] in position
        ),
    )

"""The units and columns of a study that a rule can be learned from."""

from dataclasses import dataclass

import numpy as np

from armwise.data.features import Column, columns_for, encoded
from armwise.data.unit_arrays import Labels
from armwise.errors import ArmwiseError
from armwise.personalization.menu import Menu, menu_for
from armwise.personalization.study import Study
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.inference import NotEstimableError
from armwise.stats.learning.direct import cells_of, grid_of
from armwise.stats.learning.sample import Points, Sample, Table
from armwise.stats.learning.values import Linearized, linearized
from armwise.stats.moments import Indices, Mask
from armwise.text import counted, listed

FEWEST_PER_ARM = 50
_FEWEST_PER_PHASE = 5  # in each arm


@dataclass(frozen=True)
class Training:
    sample: Sample
    rows: Indices  # the study's units that are in the sample
    columns: tuple[Column, ...]
    centres: Table
    menu: Menu
    notes: tuple[str, ...]


def training_for(
    spec: ExperimentSpec, study: Study, metric: str, unlaunched: bool, rng: np.random.Generator
) -> Training:
    used, notes = _comparable(study)
    rows = np.flatnonzero(used)[np.argsort(study.arm[used], kind="stable")]
    arms, arm = np.unique(study.arm[rows], return_inverse=True)
    phases, phase = np.unique(study.phase[rows], return_inverse=True)
    counts = np.bincount(phase * len(arms) + arm).reshape(len(phases), len(arms)).astype(float)
    direction = spec.metrics[metric].direction
    menu = menu_for(spec, [study.arms[i] for i in arms], counts.sum(axis=0), direction, unlaunched)

    columns = columns_for(study.features)
    if not columns:
        raise ArmwiseError(
            f"No feature tells units apart{': ' * bool(study.features)}"
            f"{listed(study.features) if study.features else ''}. Under [personalization], set "
            "features to columns that vary between units and not within one."
        )
    if idle := [name for name in study.features if all(c.feature != name for c in columns)]:
        notes.append(f"Left out as constant, or with only rare labels: {listed(idle)}.")
    x = encoded(columns, study.features, len(used))[rows]
    controls = {**study.controls, "": Labels(tuple(map(str, study.starts)), study.phase)}
    centres = grid_of(x, rng)
    try:
        y = outcome_of(study, metric, rows).y
    except NotEstimableError as error:
        raise ArmwiseError(f"Cannot personalise for {metric}. {error} Choose another.") from None
    sample = Sample(
        Points(x, cells_of(x, centres)),
        encoded(columns_for(controls), controls, len(used))[rows],
        arm,
        phase,
        y,
        # The shares that came about are more precise than the planned ones, and need no plan.
        counts / counts.sum(axis=1, keepdims=True),
        menu.terms,
    )
    return Training(sample, rows, tuple(columns), centres, menu, (*notes, *menu.notes))


def outcome_of(study: Study, metric: str, rows: Indices) -> Linearized:
    values = study.outcomes[metric]
    parts = (np.where(values.present, part, 0.0) for part in (values.numerator, values.denominator))
    return linearized(*(part[rows] for part in parts))


def _comparable(study: Study) -> tuple[Mask, list[str]]:
    """The units that had a real chance of every arm that is large enough."""
    counts, notes = np.zeros((len(study.starts), len(study.arms))), []
    np.add.at(counts, (study.phase, study.arm), 1)
    large = counts.sum(axis=0) >= FEWEST_PER_ARM
    complete = counts[:, large].min(axis=1, initial=np.inf) >= _FEWEST_PER_PHASE
    large &= counts[complete].sum(axis=0) >= FEWEST_PER_ARM
    if large.sum() < 2:
        where = " in the phases that ran every arm" * (len(study.starts) > 1)
        raise ArmwiseError(
            f"Personalisation needs two arms with at least {FEWEST_PER_ARM} units each{where}, "
            f"and there {'is one' if large.any() else 'is none'}. Collect more data."
        )
    if small := [arm.name for arm, kept in zip(study.arms, large, strict=True) if not kept]:
        notes.append(f"Left out, with fewer than {FEWEST_PER_ARM} units: {listed(small)}.")
    if others := counts[~complete].sum():
        notes.append(f"Left out: {counted(others, 'unit')} of phases that did not run every arm.")
    return large[study.arm] & complete[study.phase], notes

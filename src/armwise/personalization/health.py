"""Whether the arms look as randomisation would leave them, phase by phase."""

from collections.abc import Iterator

import numpy as np

from armwise.common.checks import covariate_check, sample_ratio, worst_of
from armwise.common.phases import phase_shares
from armwise.data.features import Raw
from armwise.data.unit_arrays import Labels
from armwise.personalization.study import Study
from armwise.results.records import Arm, Check
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.balance import ChiSquared, equal_means, independence
from armwise.stats.moments import Indices, Mask


def health_checks(spec: ExperimentSpec, study: Study) -> tuple[Check, ...]:
    phases = {
        start: [_sample_ratio(spec, study, index), _balance(study, study.phase == index)]
        for index, start in enumerate(study.starts)
        if (study.phase == index).any()
    }
    return (*worst_of(phases), *study.checks)


def _sample_ratio(spec: ExperimentSpec, study: Study, phase: int) -> Check | None:
    shares = phase_shares(spec, {arm.name: arm.share for arm in study.arms}, phase)
    counts = np.bincount(study.arm[study.phase == phase], minlength=len(shares)).tolist()
    counts = counts if study.whole is None else study.whole[phase].tolist()
    arms = [
        Arm(arm=name, units=count, planned_share=share)
        for (name, share), count in zip(shares.items(), counts, strict=True)
        if name not in study.unplanned
    ]
    is_stated = bool(phase or spec.split or spec.factorial.table)
    return sample_ratio(arms, split_is_stated=is_stated) if len(arms) > 1 else None


def _balance(study: Study, rows: Mask) -> Check:
    """A feature that the test changed would make any rule look good."""
    return covariate_check(
        [
            (name, test.p_value, test.df)
            for name, values in {**study.features, **study.controls}.items()
            for test in _tests(values, rows, study.arm[rows], len(study.arms))
            if test
        ]
    )


def _tests(values: Raw, rows: Mask, arm: Indices, arms: int) -> Iterator[ChiSquared | None]:
    def spread(level: Indices | Mask, levels: int) -> ChiSquared | None:
        counts = np.bincount(arm * levels + level, minlength=arms * levels)
        return independence(counts.reshape(arms, levels).astype(float))

    if isinstance(values, Labels):
        yield spread(values.level[rows], len(values.levels))
        return
    blank = np.isnan(values[rows])
    yield spread(blank, 2)
    known, arm = values[rows][~blank], arm[~blank]
    if len(known) and np.ptp(known):
        count = np.bincount(arm, minlength=arms).astype(float)
        mean = np.bincount(arm, known, arms) / np.maximum(count, 1)
        squares = np.bincount(arm, (known - mean[arm]) ** 2, arms)
        yield equal_means(count, mean, squares.astype(float))

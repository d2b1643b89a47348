"""A factorial experiment's arms table: shown, stored, and never replaced by accident."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from armwise.common.arms_file import read_arms, write_arms
from armwise.common.earlier import is_taken
from armwise.common.factors import PolicyArm
from armwise.common.inputs import Inputs
from armwise.common.outputs import is_same_file
from armwise.errors import ArmwiseError
from armwise.factorial.design import construct, planned_design, table_path
from armwise.factorial.design_record import describe
from armwise.results.design import FactorialDesign
from armwise.spec.experiment import ExperimentSpec
from armwise.text import quoted


def assign_arms(inputs: Inputs, out: Path | None, force: bool) -> FactorialDesign:
    """The stored design, or a new one if none is stored or `out` is where it is stored."""
    spec = inputs.spec
    table = table_path(inputs)
    is_own = bool(out and table and is_same_file(out, table))
    design = construct(spec) if is_own else planned_design(inputs)
    record = describe(spec, design)
    if out is None:
        return record
    if force or not is_taken(out):
        write_arms(spec, design.arms, out)
    elif not _holds(spec, out, design.arms):
        raise ArmwiseError(
            f"{quoted(out)} exists, and does not hold these arms. "
            "Choose another name, or use --force if no test has run on it."
        )
    if design.fraction is None or is_own:
        return record
    advice = "To fix these arms for the test, name the new file as table under [factorial]."
    return replace(record, notes=(*record.notes, advice))


def _holds(spec: ExperimentSpec, path: Path, arms: Sequence[PolicyArm]) -> bool:
    try:
        stored = {arm.name: arm for arm in read_arms(spec, path, Path())}
    except ArmwiseError:
        return False
    return len(stored) == len(arms) and all(
        (old := stored.get(arm.name))
        and replace(old, share=arm.share) == arm
        and math.isclose(old.share, arm.share)
        for arm in arms
    )

"""The model's terms, as the launched arms and any other policy have them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from armwise.designs.factorial.arms import PolicyArm, levels_of, model_of, runs_of
from armwise.designs.factorial.fractions.model import Setting
from armwise.designs.factorial.result import policy_name
from armwise.designs.factorial.stats.policy_space import MOST_OPTIONS, PolicySpace
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.moments import Floats, Indices, Mask
from armwise.stats.regression import independent
from armwise.text import counted, joined, quoted

ANY_POLICY = "any policy"  # the name of the contrast of all policies with the control
_MOST_NAMED = 4


@dataclass(frozen=True)
class Terms:
    """The intercept, the levels and the interactions; and last the control, if there is one."""

    spec: ExperimentSpec
    arms: Sequence[PolicyArm]

    @cached_property
    def space(self) -> PolicySpace:
        space = PolicySpace(model_of(self.spec))
        if not space.is_searchable:
            raise ArmwiseError(
                "factorial.interactions and factorial.forbid tie together factors with over "
                f"{MOST_OPTIONS:,} combinations of levels. Declare fewer of them."
            )
        if not space.count:
            raise ArmwiseError("factorial.forbid leaves no policy. Remove some of its rules.")
        return space

    @cached_property
    def settings(self) -> list[Setting]:
        return [self.space.model.columns[column] for column in self.space.columns]

    @cached_property
    def is_control(self) -> Mask:
        return np.array([arm.run is None for arm in self.arms])

    @cached_property
    def held_out(self) -> Mask:
        return np.array([arm.held_out and arm.run is not None for arm in self.arms])

    @cached_property
    def of_arms(self) -> Floats:
        launched = self.of_runs(runs_of(self.arms))
        terms = np.zeros((len(self.arms), launched.shape[1]))
        terms[~self.is_control] = launched
        terms[self.is_control, 0] = terms[self.is_control, -1] = 1
        return terms

    @property
    def fitted(self) -> Floats:
        """As `fit` takes them: zero for the held-out arms."""
        return self.of_arms * ~self.held_out[:, None]

    @cached_property
    def baseline(self) -> Floats:
        return np.asarray(self.of_runs(self.space.baseline[None])[0])

    @property
    def average(self) -> Floats:
        """Of the policies in the fit, by their shares."""
        shares = np.array([arm.share for arm in self.arms]) * ~self.is_control * ~self.held_out
        return np.asarray(shares @ self.of_arms / shares.sum())

    @property
    def reference(self) -> Floats:
        """What policies are compared with: the control, or else the baseline policy."""
        return self.of_arms[self.is_control][0] if self.is_control.any() else self.baseline

    @property
    def reference_name(self) -> str:
        control = next((arm.name for arm in self.arms if arm.run is None), None)
        return control or policy_name(levels_of(self.spec, self.space.baseline))

    @property
    def launched(self) -> dict[tuple[int, ...] | None, str]:
        """The first arm of each policy that has one."""
        return {arm.run: arm.name for arm in self.arms[::-1]}

    def levels_of(self, arm: PolicyArm) -> dict[str, str] | None:
        return levels_of(self.spec, arm.run) if arm.run else None

    def of_runs(self, runs: Indices) -> Floats:
        return np.pad(self.space.terms(runs), ((0, 0), (0, int(self.is_control.any()))))

    def names(self, setting: Setting) -> tuple[str, str]:
        """Its factors and its levels."""
        factors = list(self.spec.factors.items())
        return (
            " & ".join(factors[factor][0] for factor, _ in setting),
            " & ".join(factors[factor][1][level] for factor, level in setting),
        )

    def label(self, setting: Setting) -> str:
        return " & ".join(" = ".join(self.names((pair,))) for pair in setting)

    def require_separable(self, has_units: Mask) -> None:
        """Refuse a model that the arms with these units cannot fit."""
        in_fit = has_units & ~self.held_out & ~self.is_control
        self._require_allowed(has_units)
        self._require_every_level(in_fit)
        terms = self.of_arms[in_fit, : len(self.settings)]
        kept = independent((terms.T @ terms)[None])
        if kept.all():
            return
        lost = int(np.argmin(kept))
        weights = np.linalg.lstsq(terms[:, :lost], terms[:, lost], rcond=None)[0]
        others = [self.label(self.settings[i]) for i in np.flatnonzero(np.abs(weights) > 1e-9) if i]
        others[_MOST_NAMED:] = ["others"] * (len(others) > _MOST_NAMED)
        policies = len(np.unique(terms, axis=0))
        count = ""
        if policies < len(kept):
            count = f" The model needs {len(kept)} different arms, and there are {policies}."
        remedy = "Launch more arms, or drop a factor or an interaction"
        if (has_units & self.held_out).any():
            remedy += ", or fit on the held-out arms too, by setting held_out to false in the table"
        raise ArmwiseError(
            f"The launched arms cannot separate the effect of {self.label(self.settings[lost])} "
            f"from {joined(others or ['the overall level'])}.{count} {remedy}."
        )

    def _require_allowed(self, has_units: Mask) -> None:
        for arm, is_used in zip(self.arms, has_units, strict=True):
            if is_used and arm.run and not self.space.model.allows(np.array([arm.run]))[0]:
                raise ArmwiseError(
                    f"The data hold the policy {policy_name(levels_of(self.spec, arm.run))}, which "
                    "factorial.forbid rules out. Remove that rule, or those rows."
                )

    def _require_every_level(self, in_fit: Mask) -> None:
        runs = [arm.run for arm, used in zip(self.arms, in_fit, strict=True) if used and arm.run]
        for choice in self.space.choices:
            for factor in choice.factors:
                name, levels = list(self.spec.factors.items())[factor]
                for level in sorted(set(choice.runs[:, factor]) - {run[factor] for run in runs}):
                    raise ArmwiseError(
                        f"factors.{name} lists {quoted(levels[level])}, but none of the "
                        f"{counted(len(runs), 'arm')} in the fit has it, so its effect cannot be "
                        "separated from the others. Remove it from the list, or add its rows."
                    )

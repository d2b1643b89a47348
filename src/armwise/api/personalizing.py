"""The commands whose workflows are still on their way."""
# ruff: noqa
# type: ignore

from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from armwise.errors import ArmwiseError
from armwise.text import counted, quoted


def landed(module, name):
    found = getattr(import_module(f"armwise.{module}"), name, None)
    return found if callable(found) else None


def plan(design, *rest):
    if new := landed("workflows.plan", "plan"):
        return new(design, *rest)
    module = "switchback.planning.plan" if design.name == "switchback" else "units.planning"
    return landed(f"designs.{module}", "plan")(design.inputs, *rest)


def simulate(design, options, units):
    if new := landed("workflows.simulate", "simulate"):
        return new(design, options, units)
    if design.name == "switchback":
        if units is not None:
            raise ArmwiseError("units does not apply to a switchback. Set switchback.days instead.")
        return landed("designs.switchback.simulation", "simulate")(design.inputs, options)
    return landed("designs.units.simulation", "simulate")(design.inputs, options, units)


def ForecastOptions(*values):
    name = "ForecastOptions"
    return (landed("workflows.forecast", name) or landed("workflows.forecast.forecast", name))(
        *values
    )


def forecast(design, options):
    if new := landed("workflows.forecast", "forecast"):
        return new(design, options)
    return landed("workflows.forecast.forecast", "forecast")(design.inputs, options)


def learn_policy(design, **options):
    return (landed("policy.learn", "learn_policy") or _old)(design, **options)


def _old(design, metric, models, unlaunched, always, out, score, confirm, other_files, progress):
    from armwise.api.policies import Advisor, PolicyView

    self = design.inputs.spec
    from armwise.io.overwrite import SETTINGS, output_path
    from armwise.policy.learn import Request, personalize, study_for
    from armwise.policy.recommendations import new_units, recommendations_output
    from armwise.policy.verdict import write_confirming_test
    from armwise.reduce.features import columns_for

    inputs, settings = design.inputs, self.personalization
    tables = other_files
    if out is not None:
        output_path(out, recommendations_output(self), self, inputs.home, tables)
    elif score is not None:
        raise ArmwiseError("score needs out, the file to write to, such as --out new.csv.")
    test = confirm and output_path(confirm, SETTINGS, self, inputs.home)
    request = Request(
        metric or settings.metric,
        _as_list(models) or settings.models,
        unlaunched or settings.unlaunched,
        always or settings.always,
        progress or (lambda share: None),
    )
    study, target = study_for(inputs, request)
    # Learning is slow, so a fault in the table to score is found before it.
    with (
        nullcontext() if score is None else new_units(self.data, columns_for(study.features), score)
    ) as scored:
        result, recommender, everyone = personalize(inputs, study, target, request)
        advisor, notes = Advisor(recommender, everyone, inputs.home, tables), list(result.notes)
        if out is not None:
            count, on_units = advisor.write(scored or everyone(), out)
            units = counted(count, "unit")
            notes += [*on_units, f"Wrote {result.recommended} for {units} to {quoted(out)}."]
    if isinstance(test, Path):
        notes.append(write_confirming_test(self, inputs.home, result, test))
    return PolicyView(replace(result, notes=tuple(notes)), advisor)


def _as_list(models: object) -> list[object]:
    if isinstance(models, str):
        return [name.strip() for name in models.split(",")]
    return list(models) if isinstance(models, list | tuple) else [] if models is None else [models]

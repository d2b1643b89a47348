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

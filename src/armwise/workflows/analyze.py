"""An experiment of any design, from its table to its verdict."""

from importlib import import_module

from armwise.designs.base import ExperimentDesign
from armwise.results.analysis import Result


def analyze(design: ExperimentDesign, method: str) -> Result:
    """Run the health checks, estimate the effects and give a verdict."""
    module = import_module(f"armwise.designs.{design.name}.analysis")
    result: Result = module.analyze(design.inputs, method)
    return result

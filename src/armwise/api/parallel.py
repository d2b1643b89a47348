"""Analysing several A/B tests that ran on the same units."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from armwise.api.base import EventTables
from armwise.api.experiment import Experiment
from armwise.api.origin import record, recorded
from armwise.api.result import BaseResult, ResultView, Tables
from armwise.designs.ab import parallel_result as report
from armwise.designs.ab.parallel_result import ParallelResult
from armwise.errors import ArmwiseError
from armwise.render import terminal
from armwise.results.tables import Rows


class ParallelResultView(BaseResult, ParallelResult):
    """Each test's Result, and each pair's interaction."""

    _tables: ClassVar[Tables] = {
        "cells": Rows("interactions.cells", "first second metric"),
        "interactions": Rows("interactions"),
        "effects": Rows("experiments.effects", "name"),
        "checks": Rows("checks"),
    }

    def parts(self) -> terminal.Parts:
        return report.parts(self)


@recorded("analyze")
def parallel(
    experiments: Sequence[Experiment],
    data: object = None,
    *,
    method: str = "adjusted",
    events: EventTables = None,
) -> ParallelResultView:
    """Analyse each test, and test each pair for an interaction.

    `data` is one table for all, or a list with one for each; by default, each one's `data.source`.
    """
    from armwise.designs.ab.parallel import analyze_together

    if not (
        isinstance(experiments, list | tuple)
        and all(isinstance(e, Experiment) for e in experiments)
    ):
        raise ArmwiseError("parallel takes a list of experiments, such as [layout, discount].")
    tables = data if isinstance(data, list | tuple) else [data] * len(experiments)
    if len(tables) != len(experiments):
        raise ArmwiseError(f"There are {len(experiments)} experiments, but {len(tables)} tables.")
    inputs = [
        one._inputs(events and {k: v for k, v in events.items() if k in one.events}, source=table)
        for one, table in zip(experiments, tables, strict=True)
    ]
    found = analyze_together(inputs, str(method))
    results = tuple(ResultView(**vars(analysis)) for analysis in found.experiments)
    for result, experiment, table in zip(results, experiments, tables, strict=True):
        record(result, [experiment], "analyze", {"data": table, "method": method, "events": events})
    return ParallelResultView(**vars(replace(found, experiments=results)))

"""The experiment file's JSON Schema, for editors."""

import json
import os
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from armwise.io.overwrite import write_new
from armwise.io.writing import sole_writer
from armwise.spec import factorial, fields, filters, times
from armwise.spec.experiment import ExperimentSpec

DESCRIPTIONS = {
    "ExperimentSpec": {
        "design": "What was randomised: units, regions in windows of time, or several factors.",
        "name": "The result's title. It salts the draw, so assigning units or a schedule needs it.",
        "seed": "Fixes schedules, resamples and simulations.",
        "data": "The tables, and what their columns mean.",
        "split": "Each arm's planned share, in any scale. Default: equal.",
        "phases": "The times at which the split changed, in order.",
        "assignment": "Which units enter the test.",
        "events": "Event tables by name, joined to each unit's first exposure.",
        "metrics": "Metrics by name. Each has exactly one kind.",
        "switchback": "A switchback's windows and schedule.",
        "factors": "Each factor's levels, the baseline first.",
        "factorial": "Which combinations of levels are launched, and the model.",
        "payback": "How soon each policy earns back its cost.",
        "personalization": "How armwise policy learns who should get what.",
        "analysis": "Error rates, and looks before the end.",
        "bootstrap": "Settings of the resampling methods.",
        "planning": "What armwise plan should assume.",
    },
    "Data": {
        "source": "The experiment's rows: a file or glob relative to this file, or a remote table.",
        "history": "The same columns from before the test, for planning. It needs no arm.",
        "summary": "A table of each arm's counts, means and variances, in place of source.",
        "where": 'The rows of this experiment, such as { test = "checkout" }. Default: all.',
        "unit": "The column that identifies what was randomised. Default: each row is a unit.",
        "arm": "The column that says which variant a row got.",
        "control": 'The control\'s label. Default: the arm called "control".',
        "region": "A switchback's column of regions. Default: one region.",
        "time": "The column of each row's time.",
        "timezone": "For times without an offset and for calendar days, such as Europe/Paris.",
        "strata": "Columns of labels that assignment balances and every metric is adjusted for.",
        "segments": "Columns of labels within which effects are also shown.",
        "categorical": "Covariates to read as labels although they look like numbers.",
        "decimal": "The decimal mark, where the numbers leave it open.",
        "dates": "The order of day and month, where the dates leave it open.",
    },
    "Phase": {
        "start": "Units first exposed from this time on follow this phase's split.",
        "split": "Each arm's share in this phase.",
    },
    "Assignment": {
        "traffic": "The share of units to enrol.",
        "layer": "A name shared by experiments that must not share units.",
        "slice": "This experiment's part of the layer, such as [0, 0.5].",
        "stratify": "Whether to balance the arms within data.strata. Default: if there are any.",
    },
    "Remote": {
        "postgres": "A PostgreSQL address, or $NAME for an environment variable that holds one.",
        "spark": 'A Spark master, a Spark Connect address, "active", or $NAME.',
        "table": "A table or view, spelled as in the engine's SQL.",
        "query": "A SELECT in the engine's SQL, in place of table.",
    },
    "Events": {
        "source": "The events: a file or glob relative to this file, or a remote table.",
        "time": "The column of event times.",
        "unit": "The column of ids. Default: the name in data.unit.",
        "timezone": "For this table's times without an offset. Default: data.timezone.",
    },
    "Metric": {
        "mean": "Kind: the average of this column over rows.",
        "sum": "Kind: each unit's total of this column, averaged over units.",
        "count": "Kind: rows or events per unit.",
        "any": "Kind: the share of units with at least one event.",
        "ratio": "Kind: the total of the first column over the total of the second.",
        "quantile": "Kind: a quantile of this column over rows. It needs q.",
        "q": "Which quantile, such as 0.9.",
        "events": "The event table that the metric reads.",
        "where": 'The rows that count, such as { status = "paid" }.',
        "within": 'Count events for this long after exposure, such as "7d".',
        "before": "The same metric over this long before exposure becomes a covariate.",
        "cap": "Cut values at this quantile of the non-zero ones, such as 0.99.",
        "covariates": "Columns that the test cannot have changed. They shorten it.",
        "predictors": "Columns from which a model predicts the outcome, as one more covariate.",
        "missing": "Whether a blank outcome is 0 or is left out. Default: it is an error.",
        "better": "Which direction is an improvement.",
        "role": "A primary metric decides, a guardrail can veto, and a secondary one informs.",
        "mde": "The smallest gain that matters, in the metric's units.",
        "relative_mde": "The smallest gain that matters, as a lift; 0.05 is 5%.",
        "baseline": "The metric's value today, to plan without history.",
        "std_dev": "Its standard deviation over units, to plan without history.",
        "margin": "The harm that a guardrail may show, in the metric's units.",
    },
    "Condition": {
        "one_of": "The column holds any of these.",
        "none_of": "The column holds anything else, or is blank.",
        "above": "The column is greater or later than this.",
        "at_least": "The column is this, or greater or later.",
        "below": "The column is less or earlier than this.",
        "at_most": "The column is this, or less or earlier.",
    },
    "Switchback": {
        "window": 'How long an arm lasts, such as "2h".',
        "start": "The first moment. Default: local midnight of the data's first day.",
        "days": "How long the test runs.",
        "regions": "The regions in the test. Default: those in the data or the history.",
        "balance": "Coin flips, or each arm's share within each window or each region's day.",
        "together": "Whether all regions get the same arm.",
        "burn_in": "Time at the start of every window whose rows are left out.",
        "burn_out": "Time at the end of every window whose rows are left out.",
        "schedule": "A table of region, start, end and arm to analyse by.",
        "arm_variances": "Whether the multilevel model gives each arm its own variances.",
        "region_effects": "Whether the multilevel model lets the effect vary by region.",
    },
    "Factorial": {
        "arms": "The number of fitted arms. Default: the fewest that work.",
        "resolution": "Take the smallest design with at least this resolution.",
        "array": '"full", or a Taguchi array such as "L18".',
        "noise": "Factors of an outer array, which every combination of the others meets.",
        "held_out": "Extra arms, launched only to test the model.",
        "interactions": "Lists of factors whose interaction must be estimated.",
        "forbid": "Combinations of levels that must not launch.",
        "control_share": "The share of a control that gets no treatment.",
        "table": "The arms table, as armwise assign writes it.",
        "features": "Columns from before the test that may change a unit's response.",
        "groups": "In how many groups of users the held-out arms test the model.",
        "mde": "The effect to plan for, by factor. Default: the metric's.",
    },
    "Payback": {
        "cost": "The metric that holds what a policy costs per unit.",
        "margin": "The metric that holds what a unit earns, before that cost.",
        "days": "The days over which the margin was measured. Default: its within.",
        "limit": "The longest acceptable payback, in days.",
    },
    "Personalization": {
        "features": "Columns from before the test by which policies are chosen.",
        "metric": "The metric to improve. Default: the first primary one.",
        "models": "Any of linear, lasso, logit-lasso and knn.",
        "unlaunched": "Whether to recommend policies that were not launched.",
        "always": "Whether to recommend by the learned rule even if its gain is not clear.",
    },
    "AnalysisSettings": {
        "alpha": "The two-sided error rate.",
        "power": "The chance of a clear result that plans aim for.",
        "as_of": "Analyse as of this time. Default: the latest in any table.",
        "sequential": "Whether results hold under any number of looks. Default: until the end.",
        "planned_units": "The size at which the test is to end.",
        "path_points": "The most days on each effect's path over time; 0 for none.",
        "prior": "A normal prior for the lift toward the better side. Default: flat.",
    },
    "Prior": {
        "mean": "The expected lift; 0.02 is 2%.",
        "sd": "The standard deviation of lifts.",
    },
    "Bootstrap": {"resamples": "How many resamples to draw."},
    "Planning": {
        "units_per_day": "New units a day, in place of the forecast from the history.",
        "start": "The test's first day. Default: the day after the history.",
        "outages": "Dates on which the history's traffic is unknown.",
        "carryover": "How late a part of the effect arrives after a switch, such as 30m.",
        "carryover_share": "The share of the effect that arrives that late.",
    },
}


# Hidden, so that no glob of tables takes it for one.
_BESIDE = ".armwise.schema.json"
POINTER = f"#:schema ./{_BESIDE}"

_TEXT = {"type": "string", "minLength": 1}
_VALUE = {"type": ["string", "number", "boolean"]}
_VALUES = {"anyOf": [_VALUE, {"type": "array", "items": _VALUE, "minItems": 1}]}
_DURATION = r"^\s*(\d+(\.\d+)?\s*([mM][iI][nN]|[smhdwSHDW])\s*)+$"
# Pydantic describes a value after these functions have converted it; a file holds what they take.
_AS_WRITTEN: dict[object, JsonSchemaValue] = {
    fields._as_label: {"type": ["string", "integer", "boolean"], "minLength": 1},
    fields._as_list: {"anyOf": [_TEXT, {"type": "array", "items": _TEXT}]},
    factorial._as_level: _VALUE | {"minLength": 1},
    filters._as_values: _VALUES,
    times._as_duration: {"type": "string", "pattern": _DURATION},
    # Editors pass TOML's dates and times on as text. No JSON format allows a missing offset.
    times._as_moment: {"type": "string", "pattern": r"^\d{4}-?[\dW]"},
}


class _ForToml(GenerateJsonSchema):
    def function_before_schema(
        self, schema: core_schema.BeforeValidatorFunctionSchema
    ) -> JsonSchemaValue:
        written = _AS_WRITTEN.get(schema["function"]["function"])
        return dict(written) if written else super().function_before_schema(schema)

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])  # TOML has no null

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        inner, default = self.generate_inner(schema["schema"]), schema.get("default")
        return inner | {"default": default} if isinstance(default, str | int | float) else inner

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        values = self.generate_inner(schema["values_schema"])
        return {"type": "object", "additionalProperties": values}

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        found = super().tuple_schema(schema)
        if items := found.pop("prefixItems", None):  # which draft 7 lacks
            found["items"] = items[0]
        return found

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema() -> dict[str, Any]:
    found = ExperimentSpec.model_json_schema(
        ref_template="#/definitions/{model}", schema_generator=_ForToml
    )
    sections = found.pop("$defs")
    for name, section in {"ExperimentSpec": found, **sections}.items():
        section.pop("description", None)
        del section["title"]
        for key, described in section["properties"].items():
            # In draft 7, which editors know best, whatever stands beside a $ref is ignored.
            if "$ref" in described:
                described["allOf"] = [{"$ref": described.pop("$ref")}]
            if description := DESCRIPTIONS.get(name, {}).get(key):
                described["description"] = description
    sections["Condition"] = {"anyOf": [*_VALUES["anyOf"], sections["Condition"]]}
    del found["properties"]["name"]["default"]  # a file's is its stem
    about = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "An armwise experiment"}
    return about | found | {"definitions": sections}


def schema_text() -> str:
    return json.dumps(schema(), indent=2)


def write_schema_in(folder: Path) -> None:
    """The copy that `POINTER` names, so that an editor needs no network."""
    with sole_writer(folder / _BESIDE):
        if not os.path.lexists(folder / _BESIDE):
            write_new(folder / _BESIDE, [schema_text()])

"""The experiment file's JSON Schema, for editors."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from armwise.metrics.kinds import FILE_KINDS
from armwise.spec import factorial, fields, filters, times
from armwise.spec.experiment import ExperimentSpec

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
_AS_WRITTEN[times._as_end] = _AS_WRITTEN[times._as_moment]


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


def _schema_of(section: type[fields.Section]) -> dict[str, Any]:
    return section.model_json_schema(
        ref_template="#/definitions/{model}", schema_generator=_ForToml
    )


def schema() -> dict[str, Any]:
    """The schema, with the built-in designs and kinds of metric."""
    found = _schema_of(ExperimentSpec)
    sections = found.pop("$defs")
    kinds = {
        key: _schema_of(kind)["properties"][key] for kind in FILE_KINDS for key in kind._own_keys()
    }
    sections["Metric"]["properties"] = kinds | sections["Metric"]["properties"]
    design = found["properties"]["design"]
    found["properties"]["design"] = {"enum": design.pop("examples")} | design
    for section in (found, *sections.values()):
        section.pop("description", None)
        del section["title"]
        for described in section["properties"].values():
            # In draft 7, which editors know best, whatever stands beside a $ref is ignored.
            if "$ref" in described:
                described["allOf"] = [{"$ref": described.pop("$ref")}]
            if "description" in described:
                described["description"] = described.pop("description")  # last, to read well
    sections["Condition"] = {"anyOf": [*_VALUES["anyOf"], sections["Condition"]]}
    del found["properties"]["name"]["default"]  # a file's is its stem
    about = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "An armwise experiment"}
    return about | found | {"definitions": sections}


def schema_text() -> str:
    return json.dumps(schema(), indent=2)

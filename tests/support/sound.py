"""What must hold of every result."""

import json
import re

from hypothesis import Phase, given, settings

import armwise

_NOT_A_NUMBER = re.compile(r"(?<![\w\"/+])(nan|inf)(?![\w\"])")


def accepted_share(inputs, run, examples):
    """The share of seeded inputs for which `run` gives a result, and not None."""
    accepted = []

    @settings(max_examples=examples, phases=[Phase.generate])
    @given(inputs)
    def attempt(one):
        accepted.append(run(one) is not None)

    attempt()
    return sum(accepted) / len(accepted)


def result_or_refusal(call, *, page=False):
    """The sound result of `call`, or None if it raises ArmwiseError."""
    try:
        result = call()
    except armwise.ArmwiseError:
        return None
    document = result.to_dict()
    json.dumps(document, allow_nan=False)
    assert not _NOT_A_NUMBER.search(str(result)), str(result)
    for name in result._tables:
        result.to_pandas(name)
    for effect in effects_in(document):
        _check_effect(effect)
    for check in document.get("checks", ()):
        assert check["p_value"] is None or 0 <= check["p_value"] <= 1, check
    if page:
        assert not _NOT_A_NUMBER.search(result._repr_html_())
    return result


def effects_in(document):
    parts = [document, *document.get("segments", ()), *document.get("phases", ())]
    return [effect for part in parts for effect in part.get("effects", ())]


def _check_effect(effect):
    if None in (effect["estimate"], effect["p_value"], effect["ci_low"], effect["ci_high"]):
        assert effect["note"], f"no note: {effect}"
    if effect["p_value"] is not None:
        assert 0 <= effect["p_value"] <= effect["p_adjusted"] <= 1, f"p-values: {effect}"
        assert effect["std_error"] != 0, f"a stand-in: {effect}"
    if None not in (effect["ci_low"], effect["ci_high"]):
        assert effect["ci_low"] <= effect["estimate"] <= effect["ci_high"], f"interval: {effect}"

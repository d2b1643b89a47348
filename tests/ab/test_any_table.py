"""Any small table with two arms gives a sound result."""

import json

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import armwise

from support.tables import analyze

NUMBERS = st.sampled_from([0.0, 0.0, 1.0, 1.0, -1.0, 0.1, 7.5, 1e9, None])
ROW = st.tuples(st.integers(0, 14), NUMBERS, NUMBERS, NUMBERS, st.sampled_from(["p", "q", None]))


@settings(max_examples=60)
@given(
    rows=st.lists(ROW, min_size=4, max_size=40),
    method=st.sampled_from(["adjusted", "adjusted", "welch", "cuped", "linearized"]),
    missing=st.sampled_from(["zero", "drop"]),
    unit=st.sampled_from([None, "user"]),
)
def test_no_traceback_and_no_nan(rows, method, missing, unit):
    table = pd.DataFrame(rows, columns=["user", "a", "b", "x", "group"])
    table["arm"] = table.user.map(lambda user: "new" if user % 2 else "control")
    options = {"missing": missing, "covariates": ["x", "group"]}
    metrics = {"mean": armwise.mean("a", **options), "ratio": armwise.ratio("a", "b", **options)}
    if table.arm.nunique() < 2:
        return
    result = analyze(table, metrics=metrics, method=method, unit=unit)
    assert json.dumps(result.to_dict(), allow_nan=False)
    assert result.verdict.split()[0] in str(result)
    for found in result.effects:
        if found.estimate is None:
            assert found.note
        else:
            assert found.ci_low <= found.estimate <= found.ci_high
            assert 0 <= found.p_value <= found.p_adjusted <= 1

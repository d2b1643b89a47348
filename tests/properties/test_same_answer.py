"""What must not change a result, and what must change it in one known way."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from armwise.reduce.moments import Request, Variable, reduce_to_moments
from armwise.sql.duck import embedded
from armwise.sql.expressions import column
from armwise.sql.table import Table

from support.odd_cases import DESIGNS, METHODS_OF, merged
from support.same_answer import Trial, answer, assert_alike, figures, renamed, trials

each_design = pytest.mark.parametrize("design", DESIGNS)
# Shrinking a failure would take hundreds of analyses.
few = settings(max_examples=2, phases=[Phase.generate])

# Each set sorts otherwise than the names that it replaces.
NAMES = {
    **{"control": "zz", "b": "y y", "c": "Bä"},
    **{"p": "zeta", "q": "Mid", "r": "1"},
    **{"off": "z1", "on": "a1", "low": "9", "high": "10"},
    **{"y": "select", "x": 'a "b"', "z": "Ü %s", "group": "0", "user": "row0", "at": "input0"},
}
REGIONS = {"r0": "z", "r1": "k", "r2": "10", "r3": "9"}
IN_UNITS = ("estimate", "std_error", "ci_low", "ci_high")


def effects(document, *keys):
    return {k: v for k, v in figures(document).items() if "effects" in k and k[-1] in keys}


@each_design
@few
@given(data=st.data())
def test_the_order_of_rows_and_their_split_over_files(design, data, tmp_path_factory):
    trial = data.draw(trials(design))
    method = data.draw(st.sampled_from(METHODS_OF[design]))
    table, folder = trial.table(), tmp_path_factory.mktemp("parts")
    shuffled, cut = table.sample(frac=1, random_state=trial.seed), data.draw(st.integers(1, 899))
    shuffled[:cut].to_csv(folder / "1.csv", index=False)
    shuffled[cut:].to_csv(folder / "2.csv", index=False)
    got = answer(trial.settings(), folder / "*.csv", method=method)
    assert_alike(figures(got), figures(answer(trial.settings(), table, method=method)))


@each_design
def test_the_order_of_a_history(design):
    trial = Trial(design, per_unit=3)
    options = {"command": "simulate", "runs": 3, "methods": "adjusted"}
    got = answer(trial.settings(), trial.table()[::-1], **options)
    assert_alike(figures(got), figures(answer(trial.settings(), trial.table(), **options)))


@each_design
@few
@given(data=st.data())
def test_the_names_of_arms_labels_levels_units_and_columns(design, data):
    trial = data.draw(trials(design))
    table, usual = trial.table(), trial.settings()
    usual = usual if design == "factorial" else merged(usual, {"data": {"control": "control"}})
    if design != "switchback" and trial.per_unit > 1:
        usual = merged(usual, {"data": {"segments": ["group"]}})
    other = table.assign(user=10**6 - table.user.str[1:].astype(int))
    got = answer(renamed(usual, NAMES), renamed(other, NAMES))
    back = {new: old for old, new in NAMES.items()}
    assert_alike(figures(renamed(got, back)), figures(answer(usual, table)))


@pytest.mark.parametrize(
    ("design", "options"),
    [
        ("ab", {"method": "bootstrap"}),
        ("ab", {"method": "buckets"}),
        ("ab", {"command": "policy", "metric": "mean", "models": "linear", "always": True}),
        ("switchback", {}),
    ],
)
def test_the_names_of_three_equal_arms_in_seeded_draws(design, options):
    trial, arms = Trial(design, shares=(1, 1, 1)), {arm: NAMES[arm] for arm in "bc"}
    got = answer(trial.settings(), renamed(trial.table(), arms), **options)
    back = {new: old for old, new in arms.items()}
    expected = answer(trial.settings(), trial.table(), **options)
    assert_alike(figures(renamed(got, back)), figures(expected))


@pytest.mark.parametrize("design", ["ab", "switchback"])
def test_the_names_of_planned_arms(design):
    trial, options = Trial(design), {"command": "simulate", "runs": 3, "methods": "adjusted"}
    got, expected = (
        answer(trial.settings() | {"split": dict.fromkeys(arms, 1)}, trial.table(), **options)
        for arms in (["control", NAMES["b"], NAMES["c"]], ["control", "b", "c"])
    )
    assert_alike(figures(renamed(got, {NAMES["b"]: "b"})), figures(expected))


@pytest.mark.usefixtures("short_plans")
@pytest.mark.parametrize("options", [{"command": "plan"}, {"command": "simulate", "runs": 3}])
def test_the_names_of_regions_with_a_row_per_window(options):
    trial = Trial("switchback")
    table = trial.table().assign(at=lambda rows: rows["at"].dt.floor("D"))
    table = table.drop_duplicates(["region", "at"])
    assert len(table) == 4 * 21
    settings = trial.settings() | {"metrics": {"mean": {"mean": "y", "mde": 3.0}}}
    got = answer(settings, renamed(table, REGIONS), **options)
    assert_alike(figures(got), figures(answer(settings, table, **options)))


@pytest.mark.parametrize("method", ["adjusted", "cluster"])
def test_the_names_of_regions(method):
    trial = Trial("switchback")
    got, expected = (
        figures(answer(trial.settings(), table, method=method))
        for table in (renamed(trial.table(), REGIONS), trial.table())
    )
    assert_alike(got, expected)


@each_design
@few
@given(data=st.data(), scale=st.sampled_from([1e-9, 1e9, -1.0]))
def test_scaling_an_outcome_scales_its_effect_and_a_covariate_has_no_scale(design, data, scale):
    trial = data.draw(trials(design))
    table, usual = trial.table(), trial.settings()
    usual["metrics"].pop("median", None)  # the lower of two middle values, whatever the sign
    got = answer(usual, table.assign(y=table.y * scale, x=1e-3 - 1e-7 * table.x))
    expected = answer(usual, table)
    for key, factor in {"estimate": scale, "std_error": abs(scale), "p_value": 1}.items():
        unscaled = {path: value and value / factor for path, value in effects(got, key).items()}
        assert_alike(unscaled, effects(expected, key))


@each_design
@few
@given(data=st.data(), shift=st.sampled_from([1e6, -12.5]))
def test_shifting_an_outcome_moves_only_its_level(design, data, shift):
    trial = data.draw(trials(design))
    table, usual = trial.table(), trial.settings()
    usual["metrics"] = {k: own for k, own in usual["metrics"].items() if k in ("mean", "median")}
    got, expected = answer(usual, table.assign(y=table.y + shift)), answer(usual, table)
    assert_alike(effects(got, *IN_UNITS, "p_value"), effects(expected, *IN_UNITS, "p_value"))
    levels = {key: value - shift for key, value in effects(got, "control_value").items()}
    assert_alike(levels, effects(expected, "control_value"))


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(1, 60), st.sampled_from([0.0, 1e9]))
def test_an_engines_groups_pool_to_the_direct_moments(seed, groups, level):
    rng = np.random.default_rng(seed)
    values = level + rng.lognormal(size=(2, 60))
    columns = {"a": values[0], "b": values[1], "key": rng.integers(groups, size=60)}
    request = Request(tuple(Variable(column(n), level) for n in "ab"), (column("key"),), third=True)
    with embedded("UTC") as engine:
        (grouped,) = reduce_to_moments(Table(engine, engine.upload(columns)), [request])
    pooled, centred = grouped.moments.pool(), values - values.mean(axis=1, keepdims=True)
    assert pooled.mean[0] - level == pytest.approx((values - level).mean(axis=1), abs=1e-6)
    assert pooled.cross[0] == pytest.approx(centred @ centred.T, abs=1e-3)
    assert pooled.third[0] == pytest.approx(np.einsum("in,jn,kn->ijk", *[centred] * 3), abs=1e-2)

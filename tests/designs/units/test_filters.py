"""`where` on the experiment's own rows."""

import numpy as np
import pytest

import armwise

from support.tables import analyze, effect, refusal, same_figures, shoppers

ROWS = shoppers(900).assign(user=lambda table: table["user"] % 300)
ROWS["member"] = ROWS["before"] > 15
ROWS.loc[::17, "country"] = None


@pytest.mark.parametrize(
    ("where", "chosen"),
    [
        ({"country": "NA"}, ROWS["country"] == "NA"),
        ({"country": {"none_of": ["DE"]}}, ROWS["country"] != "DE"),
        ({"orders": [1, 2], "member": True}, ROWS["orders"].isin([1, 2]) & ROWS["member"]),
        ({"orders": {"above": 0, "at_most": 2}}, ROWS["orders"].between(1, 2)),
        ({"orders": {"at_least": 2, "below": 4}}, ROWS["orders"].between(2, 3)),
    ],
)
def test_units_without_a_matching_row_count_as_zero(where, chosen):
    rows = ROWS.assign(n=chosen, spend=ROWS["spend"] * chosen)
    users = rows.groupby(["user", "arm"], as_index=False)[["spend", "n"]].sum()
    pairs = [
        (armwise.sum("spend", where=where), armwise.mean("spend")),
        (armwise.count(where=where), armwise.mean("n")),
        (armwise.any(where=where), armwise.mean("some")),
        (armwise.mean("spend", where=where), armwise.ratio("spend", "n")),
    ]
    got, expected = ({f"m{i}": pair[side] for i, pair in enumerate(pairs)} for side in (0, 1))
    blank_elsewhere = ROWS.assign(spend=ROWS["spend"].where(chosen))
    for ours, theirs in zip(
        analyze(blank_elsewhere, metrics=got, unit="user").effects,
        analyze(users.assign(some=users["n"] > 0), metrics=expected).effects,
        strict=True,
    ):
        same_figures(ours, theirs)


def test_a_quantile_of_the_matching_rows():
    got = effect(ROWS, armwise.quantile("spend", 0.7, where={"country": "US"}))
    expected = effect(ROWS[ROWS["country"] == "US"], armwise.quantile("spend", 0.7))
    same_figures(got, expected, names=("control_value", "estimate"))


def test_a_dropped_blank_leaves_out_only_the_units_that_match():
    rows = ROWS.assign(spend=ROWS["spend"].where(ROWS.index % 5 > 0))
    metric = armwise.sum("spend", where={"member": True}, missing="drop")
    expected = rows.assign(spend=np.where(rows["member"], rows["spend"], 0)).dropna(subset="spend")
    same_figures(effect(rows, metric), effect(expected))


def test_a_filter_that_matches_nothing_shows_the_values():
    def why(**where):
        return refusal(ROWS, armwise.count(where=where))

    assert all(f'"{label}"' in why(country="de") for label in ("DE", "NA", "US"))
    assert f"runs from 0 to {ROWS['orders'].max()}" in why(orders={"above": 99})
    assert "none meets them all" in why(orders=0, spend={"above": 0})
    assert "metrics.m.where names" in why(contry="DE")


def test_labels_that_look_mistyped_are_noted():
    rows = ROWS.assign(country=ROWS["country"].where(ROWS.index > 3, "de"))
    notes = " ".join(analyze(rows, armwise.count(where={"country": ["DE", "FR"]})).notes)
    assert 'also holds "de"' in notes
    assert 'lists "FR"' in notes

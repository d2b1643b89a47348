"""The second scan, for groups that lie far from the rest. The data are synthetic."""

import armwise

from support.tables import shoppers


def test_a_far_arm_with_blank_labels_and_covariates(agreed):
    table = shoppers(300, arms=("control", "new", "third"))
    table["spend"] += 1e9 * (table.arm == "third")
    table.loc[::17, "before"] = table.loc[::7, "country"] = None
    metrics = {"spend": {"mean": "spend", "covariates": ["before", "country"]}}

    def body(put):
        data = {"source": put(table), "arm": "arm"}
        return armwise.Experiment(design="ab", data=data, metrics=metrics).analyze()

    assert all(effect["std_error"] < 200 for effect in agreed(body, 1e-6)["effects"])


def test_an_outlier_in_one_arm(agreed):
    table = shoppers(300)
    table.loc[0, "spend"] = 1e6

    def body(put):
        data = {"source": put(table), "arm": "arm"}
        return armwise.Experiment(
            design="ab", data=data, metrics={"m": {"mean": "spend"}}
        ).analyze()

    checks = {check["name"]: check["status"] for check in agreed(body)["checks"]}
    assert checks["outliers"] == "warn"

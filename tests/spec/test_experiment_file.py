"""The experiment file: what it accepts, and how it explains what it does not."""

import pickle

import pytest

import armwise

from support.settings import settings_of
from support.tables import shoppers

FILE = """
design = "ab"

[data]
source = "users.csv"
arm = "arm"

[metrics.spend]
mean = "spend"
"""


def load(folder, text=FILE):
    path = folder / "checkout.toml"
    path.write_text(text, encoding="utf-8")
    return armwise.load(path)


def test_paths_are_relative_to_the_file(tmp_path, monkeypatch):
    folder = tmp_path / "tests [2026]"
    folder.mkdir()
    shoppers().to_csv(folder / "users.csv")
    monkeypatch.chdir(tmp_path)
    experiment = load(folder.relative_to(tmp_path), "\ufeff" + FILE.replace("users.csv", "u*.csv"))
    monkeypatch.chdir(tmp_path.parent)
    assert (experiment.name, experiment.analyze().units) == ("checkout", 400)


def test_python_and_the_file_describe_the_same_experiment(tmp_path):
    written = armwise.Experiment(
        design="ab",
        name="checkout",
        data={"source": "users.csv", "arm": "arm"},
        metrics={"spend": armwise.mean("spend")},
    )
    assert settings_of(written) == settings_of(load(tmp_path))


def test_an_experiment_is_frozen_throughout(tmp_path):
    experiment = load(tmp_path, FILE + "[split]\ncontrol = 1\nnew = 1")
    for part, key in [(experiment, "seed"), (experiment.data, "arm")]:
        with pytest.raises(armwise.ArmwiseError, match="frozen"):
            setattr(part, key, None)
    for table in (experiment.metrics, experiment.split):
        with pytest.raises(TypeError):
            table["new"] = 2
    assert {experiment} == {pickle.loads(pickle.dumps(experiment))}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            FILE + 'covariate = ["x"]',
            'metrics.spend.covariate is not a known key. Did you mean "covariates"?',
        ),
        (FILE.replace("[data]", "[dta]"), 'dta is not a known key. Did you mean "data"?'),
        (FILE + "alpha = 0.1", "It belongs under [analysis]"),
        (FILE + "seed = 1", "It belongs at the top of the file"),
        (
            FILE + 'better = "up"',
            'metrics.spend.better = "up" is not valid. Use "higher" or "lower".',
        ),
        (
            FILE + "[analysis]\nalpha = 5",
            "analysis.alpha = 5 is not valid. Use a number below 0.5.",
        ),
        (
            FILE + '[analysis]\nalpha = "5%"',
            'alpha = "5%" is not valid. Use a number without quotes.',
        ),
        (FILE + "mde = nan", "Use a finite number"),
        (
            FILE + "[split]\ncontrol = 1\nnew = 0",
            "split.new = 0 is not valid. Use a number above 0.",
        ),
        (FILE + "[split]\ncontrol = 1", '[split] lists only "control"'),
        (FILE + 'sum = "spend"', "metrics.spend has the kinds mean and sum"),
        (FILE + "[metrics.other]", "metrics.other has no kind"),
        (
            FILE + '[metrics.r]\nratio = ["a"]',
            'metrics.r.ratio = ["a"] is not valid. Use two column',
        ),
        (FILE + "cap = 99", "metrics.spend.cap = 99 is not valid. Use a number below 1."),
        (FILE + "margin = 1", 'Add role = "guardrail"'),
        (FILE + 'covariates = "Spend"', 'cannot be adjusted for "Spend"'),
        (
            FILE.replace("[data]", '[data]\ntimezone = "Europe/Pari"'),
            'Did you mean "Europe/Paris"?',
        ),
        (FILE.replace('design = "ab"', ""), "design is missing"),
        (FILE + "role = primary", "not valid TOML"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_mistake_is_named_with_its_remedy(text, words, tmp_path):
    with pytest.raises(armwise.ArmwiseError) as caught:
        load(tmp_path, text)
    assert words in str(caught.value)
    assert "checkout.toml" in str(caught.value)


def test_every_mistake_is_reported_at_once_and_no_secret_with_them(tmp_path):
    with pytest.raises(armwise.ArmwiseError) as caught:
        load(tmp_path, FILE + 'token = "hunter2"\nrole = "postgresql://me:hunter2@db"')
    assert len(str(caught.value).splitlines()) == 2
    assert "hunter2" not in str(caught.value)


def test_a_mistake_in_a_python_metric_is_an_armwise_error():
    with pytest.raises(armwise.ArmwiseError, match='Did you mean "covariates"'):
        armwise.mean("spend", covariate=["before"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"metrics": {"m": armwise.count()}}, "data.arm is missing"),
        ({"data": {"arm": "arm"}}, "no metrics"),
    ],
)
def test_a_command_asks_only_for_the_sections_that_it_needs(settings, words):
    experiment = armwise.Experiment(design="ab", **settings)
    with pytest.raises(armwise.ArmwiseError, match=words):
        experiment.analyze(shoppers())

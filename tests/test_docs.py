"""The examples in the README and the docs run, and the reference is complete."""

import dataclasses
import re
from pathlib import Path

import pytest

import armwise
from armwise.results.records import Analysis, SwitchbackEffect
from armwise.spec.experiment import AnalysisSettings, Data
from armwise.spec.switchback import Switchback

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(block, id=page.name)
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(code, {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("text", blocks("toml"))
def test_experiment_files_run(text, tmp_path):
    path = tmp_path / "example.toml"
    path.write_text(re.sub(r'(source|history) = "', rf"\g<0>{ROOT.as_posix()}/examples/", text))
    experiment = armwise.load(path)
    if experiment.design == "ab":
        assert experiment.analyze().decision == "ship"
    else:
        assert experiment.simulate(runs=50, methods="adjusted").methods[0].power > 0.3
        assert experiment.assign().schedule


def test_the_readme_shows_what_the_demo_prints():
    shown = re.search(r"```text\n(.*?)\n```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    assert str(armwise.load(ROOT / "examples/checkout.toml").analyze()).startswith(shown)


def test_every_key_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    keys = [
        key
        for model in (Data, Switchback, AnalysisSettings, armwise.Metric)
        for key in model.model_fields
    ]
    keys += [key.name for kind in (Analysis, SwitchbackEffect) for key in dataclasses.fields(kind)]
    assert [key for key in keys if not re.search(rf"`{key}[` ]", text)] == []

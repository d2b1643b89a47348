"""The examples in the README and the docs run, and the reference is complete."""

import dataclasses
import re
from pathlib import Path

import pytest

import armwise
from armwise.results.records import Analysis
from armwise.spec.experiment import AnalysisSettings, Data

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
    path.write_text(text.replace('source = "', f'source = "{ROOT.as_posix()}/examples/'))
    assert armwise.load(path).analyze().decision == "ship"


def test_the_readme_shows_what_the_demo_prints():
    shown = re.search(r"```text\n(.*?)\n```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    assert str(armwise.load(ROOT / "examples/checkout.toml").analyze()).startswith(shown)


def test_every_key_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    keys = [key for model in (Data, AnalysisSettings, armwise.Metric) for key in model.model_fields]
    keys += [key.name for kind in (Analysis, armwise.Effect) for key in dataclasses.fields(kind)]
    assert [key for key in keys if not re.search(rf"`{key}[` ]", text)] == []

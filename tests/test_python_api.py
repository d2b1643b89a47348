"""The Python API explains itself: to help(), to a type checker, and by examples that run."""

import copy
import doctest
import inspect
import pickle
import pydoc
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import get_args, get_type_hints, is_typeddict

import pytest
from mypy import api as mypy
from pydantic import BaseModel

import armwise
from armwise.spec.experiment import ExperimentSpec

ROOT = Path(__file__).parents[1]
METHODS = [own for name, own in vars(armwise.Experiment).items() if not name.startswith("_")]
FUNCTIONS = filter(inspect.isfunction, (getattr(armwise, name) for name in armwise.__all__))


@pytest.mark.parametrize(
    "public", [armwise.Experiment, *METHODS, *FUNCTIONS], ids=lambda own: own.__name__
)
def test_a_public_callable_gives_its_arguments_and_an_example_that_runs(public, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = inspect.getdoc(public)
    names = set(inspect.signature(public).parameters) - {"self"}
    assert [name for name in names if not re.search(rf"\b{name}:|`{name}`", text)] == []
    example = doctest.DocTestParser().get_doctest(text, {"armwise": armwise}, "help", None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert (failed, tried > 0) == (0, True)


def inside(annotation, is_wanted):
    if is_wanted(annotation):
        return annotation
    return next(filter(None, (inside(own, is_wanted) for own in get_args(annotation))), None)


def is_model(annotation):
    return type(annotation) is type(BaseModel)


def assert_in_step(hints, model):
    assert set(hints) == set(model.model_fields)
    for key, field in model.model_fields.items():
        section = inside(field.annotation, is_model)
        if section and key not in ("metrics", "where"):
            keys = inside(hints[key], is_typeddict)
            needed = {name for name, own in section.model_fields.items() if own.is_required()}
            assert keys.__required_keys__ == needed
            assert_in_step(get_type_hints(keys), section)


def test_the_keywords_are_the_keys_of_the_file():
    hints = get_type_hints(armwise.Experiment.__init__)
    del hints["return"]
    assert_in_step(hints, ExperimentSpec)
    assert list(inspect.signature(armwise.Experiment).parameters) == list(hints)
    assert set(get_type_hints(armwise.Experiment)) - {"_stated"} == set(hints)


def test_the_readme_passes_a_strict_type_check_which_a_wrong_key_fails(tmp_path):
    (example, *_) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    wrong = 'armwise.Experiment(design="ab", data={"units": "id"})  # type: ignore[arg-type]'
    (tmp_path / "readme.py").write_text(f"{example}{wrong}\n")
    options = ["--config-file", ROOT / "pyproject.toml", "--cache-dir", ROOT / ".mypy_cache"]
    options += ["--strict", "--follow-imports", "silent", tmp_path / "readme.py"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MYPYPATH", str(Path(armwise.__file__).parents[1]))
        printed, errors, status = mypy.run(list(map(str, options)))
    assert status == 0, printed + errors


def test_pydantic_stays_out_of_sight():
    experiment = armwise.Experiment(design="ab")
    assert "model_" not in pydoc.render_doc(armwise.Experiment) + " ".join(dir(experiment))
    assert repr(experiment) == "Experiment(design='ab', seed=0)"


def test_an_experiment_is_a_frozen_value():
    experiment = armwise.load(ROOT / "examples/checkout.toml")
    arms = list(map(experiment.arm_for, range(50)))
    for twin in (pickle.loads(pickle.dumps(experiment)), copy.deepcopy(experiment)):
        assert (twin, hash(twin)) == (experiment, hash(experiment))
        assert (twin.name, twin.data.unit) == ("checkout", "user_id")
        assert list(map(twin.arm_for, range(50))) == arms
    assert armwise.Experiment(design="ab", seed=1) != armwise.Experiment(design="ab")
    with pytest.raises(armwise.ArmwiseError, match="frozen"):
        experiment.seed = 1


@pytest.mark.parametrize(
    ("positional", "settings", "remedy"),
    [
        ((), {"design": "ab", "metrcs": {}}, 'Did you mean "metrics"'),
        ((), {"design": "ab", "alpha": 0.1}, r"belongs under \[analysis\]"),
        ((), {}, "design is missing"),
        (("test.toml",), {}, r"use armwise\.load"),
    ],
)
def test_a_wrong_call_gets_its_remedy(positional, settings, remedy):
    with pytest.raises(armwise.ArmwiseError, match=remedy):
        armwise.Experiment(*positional, **settings)


def test_a_service_that_looks_up_arms_loads_no_numerical_library():
    code = (
        "import armwise, sys; armwise.load('examples/checkout.toml').arm_for(1);"
        "print(*{'numpy', 'scipy', 'duckdb', 'sqlglot'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "\n"


def test_the_version_and_the_ways_to_extend_are_at_hand():
    assert armwise.__version__ == version("armwise")
    assert all(map(callable, [armwise.designs.register, armwise.metrics.register]))

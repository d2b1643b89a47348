"""An experiment, and what can be done with it."""

from os import PathLike
from pathlib import Path

from armwise.api.analyzing import Analyzing
from armwise.api.assigning import Assigning
from armwise.api.forecasting import Forecasting
from armwise.api.personalizing import Personalizing
from armwise.api.planning import Planning
from armwise.errors import ArmwiseError
from armwise.spec.fields import refuse_addresses
from armwise.spec.file import read_settings
from armwise.text import quoted


class Experiment(Planning, Assigning, Analyzing, Personalizing, Forecasting):
    """A validated, frozen experiment. Its keywords are the experiment file's keys and sections."""


def load(path: str | PathLike[str]) -> Experiment:
    """Read an experiment file. The paths in it are relative to the file."""
    if not isinstance(path, str | PathLike):
        raise ArmwiseError(f"load takes the path of a file, not a {type(path).__name__}.")
    refuse_addresses(path)
    file = Path(path).expanduser()
    settings = read_settings(file)
    is_named = "name" in settings
    settings.setdefault("name", file.stem)
    try:
        experiment = Experiment(**settings)
    except ArmwiseError as error:
        raise ArmwiseError(*(f"In {quoted(file.name)}, {item}" for item in error.args)) from None
    if not is_named:
        experiment.model_fields_set.remove("name")  # the stem is a title, and salts no draw
    experiment._folder = file.absolute().parent
    experiment._file = file.name, file.read_text("utf-8-sig")
    return experiment

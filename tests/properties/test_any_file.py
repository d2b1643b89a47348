"""Any experiment file gives a sound result or an ArmwiseError, and a fair share a result."""

from functools import partial

import pytest
from hypothesis import strategies as st

import armwise

from support.odd_files import File, files
from support.sound import accepted_share, result_or_refusal

SOUND = File("switchback", "analyze").text()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


def load(folder, text):
    (folder / "test.toml").write_text(text)
    return armwise.load(folder / "test.toml")


def loaded_or_refused(folder, text):
    try:
        experiment = load(folder, text)
    except armwise.ArmwiseError:
        return None
    assert experiment.design in text
    return experiment


@pytest.mark.usefixtures("short_plans")
def test_any_command(folder):
    valid = files().filter(lambda file: loaded_or_refused(folder, file.text()))
    assert (
        accepted_share(valid, lambda file: result_or_refusal(lambda: file.run(folder)), 15) >= 1 / 5
    )


def test_any_text_loads_or_is_refused(folder):
    loaded = partial(loaded_or_refused, folder)
    typos = st.builds(
        lambda at, text: SOUND[:at] + text + SOUND[at + 1 :], st.integers(0, 250), st.text()
    )
    assert loaded("") is None
    assert accepted_share(files().map(File.text) | typos, loaded, 150) >= 1 / 10


@pytest.mark.parametrize(
    "value",
    ["[" * 5_000, "9" * 5_000, "0x" + "f" * 5_000, f"[{'1,' * 5_000}]"],
    ids=["brackets", "digits", "hexadecimal", "list"],
)
def test_an_endless_value_gets_a_short_refusal(folder, value):
    with pytest.raises(armwise.ArmwiseError) as caught:
        load(folder, f'design = "ab"\nname = {value}')
    assert len(str(caught.value)) < 500

"""Any experiment file gives a sound result or an ArmwiseError."""

import contextlib

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import armwise

from support.odd_files import File, files
from support.sound import result_or_refusal

SOUND = File("switchback", "analyze").text()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


def load(folder, text):
    (folder / "test.toml").write_text(text)
    return armwise.load(folder / "test.toml")


@pytest.mark.usefixtures("short_plans")
@settings(max_examples=15, phases=[Phase.generate])
@given(file=files())
def test_any_command(folder, file):
    result_or_refusal(lambda: file.run(folder))


@settings(max_examples=150)
@given(
    text=files().map(File.text)
    | st.builds(
        lambda at, text: SOUND[:at] + text + SOUND[at + 1 :], st.integers(0, 250), st.text()
    )
)
@example(text="")
def test_any_text_loads_or_is_refused(folder, text):
    with contextlib.suppress(armwise.ArmwiseError):
        assert load(folder, text).design in text


@pytest.mark.parametrize(
    "value",
    ["[" * 5_000, "9" * 5_000, "0x" + "f" * 5_000, f"[{'1,' * 5_000}]"],
    ids=["brackets", "digits", "hexadecimal", "list"],
)
def test_an_endless_value_gets_a_short_refusal(folder, value):
    with pytest.raises(armwise.ArmwiseError) as caught:
        load(folder, f'design = "ab"\nname = {value}')
    assert len(str(caught.value)) < 500

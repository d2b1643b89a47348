"""Writing the arms table, and using the one that is stored."""

import json

import pytest
from rich.cells import cell_len

import armwise
from armwise.cli.main import main

FILE = """
design = "factorial"
name = "promo"
[data]
unit = "user"
{data}
[factors]
spread = ["upfront", "spread"]
discount = [0.1, 0.25, "=50%"]
trigger = ["now", "later"]
message = ["plain", "urgent"]
[factorial]
table = "arms.csv"
{settings}
"""


@pytest.fixture
def promo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(settings="", data=""):
        (tmp_path / "promo.toml").write_text(FILE.format(settings=settings, data=data))
        return armwise.load("promo.toml")

    return write


def test_the_command_writes_a_table_that_does_not_exist_yet(promo, capsys):
    promo("control_share = 0.2")
    assert main(["assign", "promo.toml", "--out", "arms.csv", "--json"]) == 0
    written = json.loads(capsys.readouterr().out)
    assert main(["assign", "promo.toml", "--json"]) == 0
    stored = json.loads(capsys.readouterr().out)
    assert (written["construction"], stored["construction"]) == ("orthogonal-array", "stored")
    assert [arm["levels"] for arm in stored["arms"]] == [arm["levels"] for arm in written["arms"]]
    assert [arm["share"] for arm in stored["arms"]] == pytest.approx([0.8 / 9] * 9 + [0.2])
    assert stored["aliases"] == written["aliases"] != []
    assert main(["assign", "promo.toml", "--out", "arms.csv"]) == 0


def test_a_different_table_is_replaced_only_by_force(promo, tmp_path):
    promo().assign(out="arms.csv")
    before, larger = (tmp_path / "arms.csv").read_text(), promo("arms = 12")
    with pytest.raises(armwise.ArmwiseError, match="--force"):
        larger.assign(out="arms.csv")
    assert (tmp_path / "arms.csv").read_text() == before
    assert len(larger.assign().arms) == 9
    assert "A change to arms takes effect only" in larger.assign().notes[-1]
    larger.arm_for(1)
    larger.assign(out="arms.csv", force=True)
    assert len({larger.arm_for(unit) for unit in range(500)}) == 13


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('forbid = [{ spread = "upfront", trigger = "now" }]', "rules out"),
        ('interactions = [["trigger", "message"]]', 'cannot separate "trigger x message"'),
    ],
)
def test_a_stored_table_must_suit_the_model(promo, settings, message):
    promo().assign(out="arms.csv")
    with pytest.raises(armwise.ArmwiseError, match=message):
        promo(settings).assign()


def test_a_named_control_is_as_large_as_an_arm(promo):
    frame = promo(data='control = "none"').assign().to_pandas()
    assert frame.arm.iloc[-1] == "none"
    assert frame.discount.isna().tolist() == [False] * 9 + [True]
    assert frame.share.tolist() == pytest.approx([0.1] * 10)


def test_units_get_the_same_levels_before_and_after_the_table_is_stored(promo):
    experiment = promo("control_share = 0.2")
    before = experiment.assign(range(2_000)).to_pandas()
    experiment.assign(out="arms.csv")
    assert experiment.assign(range(2_000), out="units.csv").to_pandas().equals(before)
    for row in before.to_dict("records"):
        unit, arm = row.pop("user"), row.pop("arm")
        assert experiment.arm_for(unit) == arm
        assert experiment.levels_for(unit) == ({} if arm == "control" else row)
    with pytest.raises(armwise.ArmwiseError, match=r"is factorial\.table"):
        experiment.assign(range(5), out="arms.csv", force=True)
    other = promo('control_share = 0.2\nforbid = [{ spread = "upfront", trigger = "now" }]')
    other.assign(out="arms.csv", force=True)
    with pytest.raises(armwise.ArmwiseError, match="does not have"):
        other.assign(range(2_000), out="units.csv")


@pytest.mark.parametrize("count", [3, 30])
def test_a_design_fits_80_columns(count):
    factors = {f"[red]a long name {n}": ["新しい", "off"] for n in range(count)}
    shown = str(armwise.Experiment(design="factorial", factors=factors).assign())
    assert max(map(cell_len, shown.splitlines())) <= 80
    assert "[red]" in shown


def test_a_factors_name_is_never_read_as_markup():
    factors = {name: ["off", "on"] for name in ("[/b]", "[red]", ":smile:")}
    shown = str(armwise.Experiment(design="factorial", factors=factors).assign())
    header = next(line for line in shown.splitlines() if "Share" in line)
    assert header.split() == ["Arm", *factors, "Share"]

"""A password appears in no output. The addresses are made up, and none is connected to."""

import json
import traceback
from pathlib import Path

import pytest

import armwise
from armwise.cli.main import main
from armwise.sql.show import shown
from armwise.text import masked, without_passwords

PASSWORDS = ["hunter2", "hunter hunter/hunter", "a@hunter hunter", "hunter/a:b#hunter?", "hun'ter"]
FORMS = [
    "postgresql://me:{}@127.0.0.1:1/shop",
    "postgresql+psycopg://:{}@127.0.0.1:1/shop",
    "postgresql://127.0.0.1:1/shop?user=me&password={}",
    "host=127.0.0.1 port=1 password={} user=me",
    "jdbc:postgresql://127.0.0.1:1/shop?user=me&sslPassword={}&ssl=true",
    "jdbc:sqlserver://127.0.0.1:1;user=me;password={{{}}};encrypt=true",
    "jdbc:oracle:thin:me/{}@127.0.0.1:1:shop",
    "Server=127.0.0.1;Uid=me;Pwd={};",
    "sc://127.0.0.1:1/;token={}",
]
ADDRESSES = [form.format(password) for form in FORMS for password in PASSWORDS] + [
    'postgresql://me:hunter", hunter@127.0.0.1:1/shop',
    "postgresql://me:hunter2",
    "me:hunter2@127.0.0.1:1/shop",
    'host=127.0.0.1 password="hunter hunter"',
    "PGPASSWORD=hunter2",
]
TRICKY = ADDRESSES[1::5] + ADDRESSES[-5:]
FILE = 'design = "ab"\nname = "test"\n[data]\nunit = "user"\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("test.toml").write_text(FILE)


def is_clean(text):
    return "hun" not in text


@pytest.mark.parametrize(
    "command",
    [
        *(f"{name} ?" for name in ("analyze", "plan", "simulate", "forecast", "policy", "assign")),
        *("?", "init ?", "demo ?", "schema ?", "analyze test.toml ?", "init t.csv --out ?"),
        *("simulate test.toml --runs ?", "analyze test.toml --db=?", "assign test.toml --units ?"),
        "analyze test.toml --report ?.html",
    ],
)
def test_no_command_prints_or_stores_an_address(command, capsys):
    for address in ADDRESSES:
        words = [word.replace("?", address) for word in command.split()]
        for arguments in (words, " ".join(words).split()):
            assert main(arguments) == 2
            printed = "".join(capsys.readouterr())
            assert is_clean(printed), address
            assert "in place of a file" in printed
    assert list(Path().iterdir()) == [Path("test.toml")]


@pytest.mark.parametrize(
    "call",
    [
        armwise.load,
        lambda address: armwise.load("test.toml").analyze(address),
        lambda address: armwise.load("test.toml").assign([1], out=f"{address}.csv"),
        lambda address: armwise.load("test.toml").assign([1]).report(f"{address}.html"),
        lambda address: armwise.Experiment(design="ab", data={"summary": address}),
        lambda address: armwise.Experiment(design="ab", data={"history": address}),
        lambda address: armwise.Experiment(design="ab", data={"timezone": address}),
        lambda address: armwise.Experiment(design="ab", data=address),
        lambda address: armwise.Experiment(design="ab", data={"source": [address]}),
    ],
)
def test_no_error_holds_a_password(call):
    for address in ADDRESSES:
        with pytest.raises(armwise.ArmwiseError) as caught:
            call(address)
        error = caught.value
        assert is_clean(f"{error!r} {error.args} {traceback.format_exception(error)}"), address


def test_an_address_that_was_made_a_path_is_still_known():
    with pytest.raises(armwise.ArmwiseError, match="in place of a file"):
        armwise.load(Path(ADDRESSES[1]))


@pytest.mark.parametrize("address", TRICKY)
def test_no_page_or_repr_holds_a_password(address):
    source = {"postgres": address, "table": "users"}
    experiments = [armwise.Experiment(design="ab", name="test", data={"source": source})]
    escaped = json.dumps(address).replace("@", r"\u0040").replace("=", r"\u003d")
    for written in (json.dumps(address), f"'''\n{address}'''", escaped):
        Path("test.toml").write_text(f'{FILE}source = {{ postgres = {written}, table = "users" }}')
        experiments.append(armwise.load("test.toml"))
    for experiment in experiments:
        recipe = experiment.assign([1])._repr_html_().partition("armwise assign test.toml")[2]
        assert "users" in recipe
        assert is_clean(recipe)
        assert is_clean(f"{experiment!r} {experiment}")


@pytest.mark.parametrize(
    "address", [*ADDRESSES[:3], ADDRESSES[15], "host=127.0.0.1 password=''hunter hunter''"]
)
def test_shown_sql_holds_no_password(address, capsys):
    with armwise.show_sql():
        shown(f"SELECT * FROM dblink('{address}', 'SELECT 1') AS t(x int)")
    printed = capsys.readouterr().err
    assert is_clean(printed)
    assert printed.strip().endswith("AS t(x int);")


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://me@127.0.0.1:1/shop",
        "postgresql://[::1]:1/shop",
        "logs/has_password=true/*.parquet",
        r"C:\Users\me@home\rows.csv",
        "user:ann@example.com",
        "2026-03-02T10:00@home/rows.csv",
    ],
)
def test_other_text_is_left_alone(text):
    assert without_passwords(text) == masked(text) == text


def test_a_file_may_be_named_like_a_password():
    Path("password=on.toml").write_text(FILE)
    Path("users.csv").write_text("user\n1\n")
    assert main(["assign", "password=on.toml", "--units", "users.csv"]) == 0

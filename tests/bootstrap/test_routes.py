"""Routes as the settings give them, with no secret at hand."""

import pytest

from tests.support.command import tocsin, write
from tests.support.driver import built_in
from tocsin.bootstrap.routes import read_routes
from tocsin.common.errors import UsageError

SINKS = "".join(f'[sinks.{n}]\ntype = "webhook"\nurl = {{ env = "NO_SUCH_SECRET" }}\n' for n in ("db", "chat", "audit"))
SETTINGS = f"""brokers = {{ file = "no-such-file" }}
{SINKS}renamed_from = "books"
[sinks.oncall]
type = "route"
default = "chat"
routes = [
  {{ match = {{ env = "prod" }}, to = "books", continue = true }},
  {{ match = {{ team = "db" }}, min_severity = "error", to = ["db", "chat"] }},
  {{ match = {{ team = ["web", "db"], rack = 7 }}, to = ["inner", "chat"] }},
]
[sinks.inner]
type = "route"
default = "chat"
routes = [{{ match = {{ severity = "info", paid = true }}, to = "log" }}]
"""


def read(folder, text):
    write(folder, tocsin_toml=text)
    return read_routes(folder / "tocsin.toml", built_in())


def test_the_first_entry_that_matches_decides(tmp_path):
    routes = read(tmp_path, SETTINGS)
    expected = {
        "severity=critical": "chat",
        "severity=critical team=db": "db chat",
        "severity=error team=db rack=7": "db chat",
        "severity=warning team=db": "chat",
        "severity=warning team=web rack=7": "chat",
        "severity=info team=db rack=7 paid=true": "log chat",
        "severity=info env=prod": "audit chat",
        "severity=critical env=prod team=db": "audit db chat",
    }
    found = {text: routes.choose("oncall", dict(pair.split("=") for pair in text.split())) for text in expected}
    assert {text: " ".join(sinks) for text, sinks in found.items()} == expected
    assert routes.choose("db", {}) == ("db",)
    assert routes.reachable(["inner"]) == {"inner", "chat", "log"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "a route needs default"),
        ("default = []", "length >= 1"),
        ('default = "cht"', "there is no sink 'cht': did you mean chat"),
        ('default = "r"', "leads back to itself: r -> r"),
        ('default = "s"\n[sinks.s]\ntype = "route"\ndefault = ["db", "r"]', "r -> s -> r"),
        ('default = "db"\nlimit = "1/m"', "a route has no limit"),
        ('default = "db"\nroutes = [{ team = "db", to = "db" }]', "unknown field `team`"),
        ('default = "db"\nroutes = [{ to = "chat" }]', "entry 1 of routes takes every alert"),
        ('default = "db"\nroutes = [{ min_severity = "high", to = "db" }]', "no severity 'high'"),
        ('default = "db"\nroutes = [{ match = { severity = "warn" }, to = "db" }]', "no severity 'warn'"),
    ],
)
def test_a_mistake_is_refused(tmp_path, table, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, f'{SINKS}[sinks.r]\ntype = "route"\n{table}')


def test_the_command_shows_where_labels_would_go(tmp_path):
    write(tmp_path, tocsin_toml=SETTINGS)
    said = tocsin(tmp_path, "sinks", "test", "oncall", "--label", "team=db").stdout
    assert said == "an alert with app=tocsin severity=critical team=db would go to db, chat. Nothing was sent\n"

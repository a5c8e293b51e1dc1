import os

import pytest

from tocsin.bootstrap.environment import command_environment
from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import load_settings
from tocsin.common.errors import UsageError


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("TOCSIN_")]:
        monkeypatch.delenv(name)

    def load(text, variables=(), **flags):
        (tmp_path / "tocsin.toml").write_text(text)
        for name, value in dict(variables).items():
            monkeypatch.setenv(name, value)
        return load_settings(None, **flags)

    return load


def test_flags_beat_variables_which_beat_the_file(load):
    text = 'brokers = "file"\napp = "file"\ninstance = "file"'
    settings = load(text, {"TOCSIN_APP": "variable", "TOCSIN_BROKERS": "variable"}, brokers="flag", app=None)
    assert [settings.get(name) for name in ("brokers", "app", "instance")] == ["flag", "variable", "file"]


def test_kafka_properties_come_quoted_dotted_or_from_variables(load):
    text = '[kafka]\n"linger.ms" = 1\nsession.timeout.ms = 2\nsasl.username = "file"'
    variables = {"TOCSIN_KAFKA_SASL_USERNAME": "me", "TOCSIN_KAFKA_SERVICE_HOST": "from-kubernetes"}
    assert load(text, variables).kafka == {"linger.ms": 1, "session.timeout.ms": 2, "sasl.username": "me"}


def test_a_secret_is_named_by_variable_or_file_and_never_shown(load, tmp_path):
    (tmp_path / "secret").write_text("hunter2\n")
    settings = load('[kafka]\n"a.b" = { file = "secret" }\n"c.d" = { env = "PW" }', {"PW": "hunter3"})
    assert settings.kafka == {"a.b": "hunter2", "c.d": "hunter3"}
    assert "PW" not in command_environment(settings)
    assert "hunter" not in repr(settings)


def test_a_sink_can_be_defined_by_variables_alone(load):
    variables = {"TOCSIN_SINKS_ON_CALL_TYPE": "webhook", "TOCSIN_SINKS_ON_CALL_URL": "http://127.0.0.1:1/"}
    assert set(load("", variables).sinks(load_catalog())) == {"log", "on_call"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('broker = "x"', "did you mean brokers"),
        ('[dumps]\nuri = "x"', "did you mean url"),
        ("app = 3", "app must be text"),
        ("kafka = 3", "kafka must be a table"),
        ("app = ", "tocsin.toml: Invalid value"),
        ('app = { env = "NOT_SET_ANYWHERE" }', "NOT_SET_ANYWHERE, which is not set"),
        ('[sinks.a]\nurl = "x"', "needs a type"),
        ('[sinks.a]\ntype = "webhok"', "did you mean webhook"),
        ('[sinks.a]\ntype = "webhook"', "missing required field `url`"),
        ('[sinks.a]\ntype = "webhook"\nurl = "hunter2"', "must be an http"),
        ('[sinks.a]\ntype = "webhook"\nurl = "http://127.0.0.1:1/"\ntimout = 1', "unknown field `timout`"),
    ],
)
def test_a_wrong_setting_is_named(load, text, message):
    with pytest.raises(UsageError, match=message) as raised:
        load(text).sinks(load_catalog())
    assert "hunter2" not in str(raised.value)

import gc
import logging
import os

import pytest

pytest.register_assert_rewrite("tests.support.counting", "tests.support.topics", "tests.support.workers")

from tests.support.broker import kafka_broker, shared_broker  # noqa: E402
from tests.support.topics import Kafka  # noqa: E402
from tests.support.webhook import Webhook  # noqa: E402
from tests.support.workers import App  # noqa: E402

# A test that runs a whole app on Kafka takes seconds, so it counts as `slow`. These stay in `make test`, since they
# hold the main guarantees: the commit, the consumer group, delivery and the commands.
_CORE_STORIES = (
    "tests/runner/commit/test_crashes.py",
    "tests/runner/test_group.py",
    "tests/runner/test_time_and_keys.py",
    "tests/delivery/test_delivery_on_kafka.py",
    "tests/cli/test_commands.py",
)


@pytest.fixture(scope="session")
def kafka(request, tmp_path_factory):
    if hasattr(request.config, "workerinput"):  # Under pytest -n, whose workers' folders lie side by side.
        broker = shared_broker(tmp_path_factory.getbasetemp().parent, request.config.add_cleanup)
    else:
        broker = kafka_broker(brief=True)
    with broker as address:
        yield Kafka(address)


@pytest.fixture
def hook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture
def app(kafka, hook, tmp_path):
    with App(kafka, tmp_path) as app:
        app.sink("hook", type="webhook", url=hook.url)
        yield app


@pytest.hookimpl(tryfirst=True)  # Before -m chooses by the marks.
def pytest_collection_modifyitems(items):
    for item in items:
        if "app" in item.fixturenames and not item.nodeid.startswith(_CORE_STORIES):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Keeps the garbage collector from going through every module and every collected test, again and again."""
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, caplog):
    """Runs a command in this process and in the test's folder, and returns its output."""
    from tocsin.cli.main import commands

    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "tocsin")
    for name in [name for name in os.environ if name.startswith("TOCSIN_")]:
        monkeypatch.delenv(name)

    def run(*arguments, code=0):
        capsys.readouterr()
        assert (commands(list(map(str, arguments)), standalone_mode=False) or 0) == code, capsys.readouterr()
        return capsys.readouterr().out

    return run

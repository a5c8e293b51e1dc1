import gc

import pytest

pytest.register_assert_rewrite("tests.support.counting", "tests.support.topics", "tests.support.workers")

from tests.support.broker import kafka_broker, shared_broker  # noqa: E402
from tests.support.topics import Kafka  # noqa: E402
from tests.support.webhook import Webhook  # noqa: E402
from tests.support.workers import App  # noqa: E402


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


def pytest_collection_finish():
    """The collector would otherwise go through every module and every collected test, again and again."""
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)

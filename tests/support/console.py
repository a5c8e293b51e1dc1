"""The real server and a browser, over a worker that runs on the stand-ins of `memory_kafka.py`."""

import socket
import time
from contextlib import contextmanager
from threading import Thread
from types import SimpleNamespace

import httpx
import uvicorn
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import OffsetSpec

from tests.support import memory_kafka
from tests.support.driver import built_in
from tests.support.local_worker import LocalWorker
from tests.support.waiting import PATIENCE, wait_for
from tocsin.files.dumps.store import FolderStore
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.topics.app_topics import Names
from tocsin.schemas import avro
from tocsin.server.queries.listeners import Limits
from tocsin.server.web.access import Tokens
from tocsin.server.web.api import create_api
from tocsin.server.web.backend import Backend

READ_TOKEN, WRITE_TOKEN = "a-token-that-reads", "a-token-that-writes"


class _Reader(memory_kafka._Reader):
    def poll(self, timeout):
        time.sleep(min(timeout, 0.02))


class _Admin(memory_kafka._Admin):
    def list_offsets(self, request, **options):
        ends = {tp: spec for tp, spec in request.items() if isinstance(spec, type(OffsetSpec.latest()))}
        return super().list_offsets(dict.fromkeys(request, OffsetSpec.earliest()) | ends)

    def describe_consumer_groups(self, groups, **options):
        owned = SimpleNamespace(topic_partitions=[SimpleNamespace(partition=0)])
        member = SimpleNamespace(group_instance_id="worker", member_id="1", host="/here", assignment=owned)
        return {group: memory_kafka._answer(SimpleNamespace(members=[member])) for group in groups}


class _ServersKafka(memory_kafka.MemoryKafka):
    """Has the worker's topics, and can be cut off from them. A look-up by time finds the first record."""

    def __init__(self, workers):
        super().__init__(workers.clock)
        self.partitions, self.logs, self.is_down = workers.partitions, workers.logs, False

    def admin(self):
        return _Admin(self)

    def reader(self, group, **required):
        return _Reader(self)


class _Cluster(Cluster):
    @contextmanager
    def asking(self):
        if self.clients.is_down:
            raise KafkaException(KafkaError(KafkaError._TRANSPORT))
        with super().asking() as admin:
            yield admin


class Site:
    """An app that reads the topic `in`, and its server. `url` is the console, and `http` has the write token."""

    def __init__(self, worker, folder):
        self.worker, self.kafka, self._store = worker, _ServersKafka(worker.kafka), FolderStore(folder, durable=False)
        self.backend = Backend(_Cluster(self.kafka), Names("app"), built_in(), {}, Limits(), self._store)
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}/"
        headers = {"authorization": f"Bearer {WRITE_TOKEN}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE, trust_env=False, verify=False)

    def send(self, *records):
        """Has the worker commit records, each a key and its fields, and stores the dumps."""
        for key, fields in records:
            self.worker.send(key, **fields)
            self.worker.clock.sleep(0.01)
        self.worker.run(2)
        for part in (avro.decode("file-part", value) for value in self.kafka.values("app.dumps")):
            self._store.put(part["path"], part["data"])

    def deploy(self, plan):
        self.worker.restart(plan)
        self.send()

    def post(self, path, **body):
        return self.http.post(f"api/{path}", json=body).raise_for_status().json()


@contextmanager
def serving(plan, folder, **worker_options):
    """Yields a `Site` that is ready. Its records are dated an hour ago."""
    site = Site(LocalWorker(plan, began=time.time() - 3600, **worker_options), folder)
    site.send()
    api = create_api(site.backend, Tokens.of(READ_TOKEN, WRITE_TOKEN))
    server = uvicorn.Server(uvicorn.Config(api, log_config=None, lifespan="off", ws="websockets-sansio"))
    thread = Thread(target=server.run, args=[[site.socket]], daemon=True)
    with site.backend.updater.running(), site.http:
        thread.start()
        try:
            wait_for(lambda: site.http.get("readyz").is_success, "the server to load")
            yield site
        finally:
            server.should_exit = server.force_exit = True
            thread.join(PATIENCE)


def sign_in(page, token=WRITE_TOKEN):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def look_again(page):
    """Has the page ask the server now, as when its tab comes back into view, so that no test waits for a timer."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

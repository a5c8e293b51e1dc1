"""An app pages without the topics of its acknowledgements and timelines."""

from threading import Event

import pytest
from confluent_kafka import KafkaError

from tests.support import memory_kafka
from tests.support.local_worker import LocalWorker
from tocsin.common.errors import StartOver
from tocsin.kafka.changelog.state import CHECKPOINT_KEY
from tocsin.schemas import avro

PLAN = "DECLARE k STRING KEY, site STRING, v DOUBLE STREAM s TOPIC 'in' RULE down ON s WHEN v = 1 DO ALERT 'log'"


def delete(kafka, topic):
    for number in range(kafka.partitions.pop(topic)):
        kafka.logs.pop((topic, number), None)


def test_an_app_that_lacks_them_and_may_not_create_them_still_pages_and_groups(monkeypatch, caplog):
    worker = LocalWorker(PLAN, partitions=2)
    worker.send("a", 1, site="x", v=1)
    worker.run(2)
    delete(worker.kafka, "app.acknowledgements")
    delete(worker.kafka, "app.timeline")

    def deny(admin, requests, **options):
        return {each.topic: memory_kafka._answer(error=KafkaError.TOPIC_AUTHORIZATION_FAILED) for each in requests}

    monkeypatch.setattr(memory_kafka._Admin, "create_topics", deny)
    worker.restart(PLAN + " GROUP BY site WAIT 1s")
    worker.send("a", 1, site="x", v=0)
    worker.send("b", 1, site="y", v=1)
    worker.run(4)
    told = [(firing.status, *firing.key.values()) for _, firing in worker.pages]
    assert told == [("firing", "a"), ("resolved", "a"), ("firing", "b"), ("firing", "y")]
    assert not worker.kafka.logs["app.timeline", 0] + worker.kafka.logs["app.timeline", 1]
    assert "can't create the topic app.acknowledgements" in caplog.text
    assert "can't create the topic app.timeline" in caplog.text


@pytest.mark.parametrize("topic", ["app.timeline", "app.acknowledgements"])
def test_what_was_delivered_is_saved_when_one_is_deleted(topic):
    worker = LocalWorker(PLAN)
    worker.send("a", site="x", v=1)
    worker.run(2)
    outbox, [firing] = worker._worker._partitions[0].outbox, worker.firings()
    [(address, bands)] = outbox.cursors.items()
    outbox.states[address].note_notice(firing, None)
    [cursor] = bands.values()
    cursor.take(0, 1)
    outbox.settle(cursor, 0)
    delete(worker.kafka, topic)
    with pytest.raises(StartOver):
        worker._worker.run(Event())
    checkpoints = [message for message in worker.kafka.logs["app.state", 0] if message.key() == CHECKPOINT_KEY]
    [saved] = avro.decode("checkpoint", checkpoints[-1].value())["cursors"]
    assert (saved["emitted"], saved["settled"]) == (1, 1)

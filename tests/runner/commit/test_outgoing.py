"""What a commit writes for rows that don't fit a message of the shuffle."""

import json
from types import SimpleNamespace

from tocsin.diagnostics.summary import Summary
from tocsin.engine.shuffle.batches import ShuffleBatch, decode_shuffle_batch
from tocsin.engine.shuffle.rows import Rows
from tocsin.engine.shuffle.sender_reports import SenderReport, as_table
from tocsin.kafka.topics.app_topics import Names
from tocsin.runner.commit.outgoing import Outgoing
from tocsin.schemas import avro


def test_a_large_shuffle_batch_is_split_and_a_row_that_is_too_large_alone_is_a_dead_letter():
    names, texts = Names("app"), ["a" * 600, "b" * 600, "c" * 2000, "d", "e"]
    topics = SimpleNamespace(room={names.shuffle: 1000, names.dead_letters: 100_000})
    app = SimpleNamespace(names=names, topics=topics, plan=SimpleNamespace(has_masks=False), summary=Summary())
    rows = Rows.of([(watermark, watermark, f"k{watermark}", text) for watermark, text in enumerate(texts)])
    outgoing = Outgoing(app, 0)
    outgoing.add_shuffle_batch(2, ShuffleBatch("task", "root", as_table(SenderReport(0, 4)), ["text"], rows))
    written = {(each.topic, each.partition): [value for _, value in each.records] for each in outgoing.take()}

    batches = list(map(decode_shuffle_batch, written[names.shuffle, 2]))
    assert [(batch.report.watermark, list(batch.rows.keys)) for batch in batches] == [
        (0, ["k0"]),
        (1, ["k1"]),
        (4, ["k3", "k4"]),
    ]
    [letter] = (avro.decode("dead-letter", value) for value in written[names.dead_letters, 0])
    assert (json.loads(letter["key"]), json.loads(letter["value"])) == ("k2", {"text": texts[2]})
    assert "too large for the shuffle" in letter["reason"]

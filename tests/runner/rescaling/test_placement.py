"""Where a key belongs after its topic has grown from 2 to 3 partitions, when there is little to go by."""

import json
import math
import zlib

import pytest
from confluent_kafka import Message

from tests.support.driver import built_in
from tests.support.messages import avro, record
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.language.check.plan import check
from tocsin.runner.rescaling.key_encodings import find_encoding
from tocsin.runner.rescaling.placement import Placement, Unsettled
from tocsin.runner.rescaling.routing import Anchor, Anchors

PLAN = check("DECLARE k STRING KEY, v BIGINT STREAM s TOPIC 't' RULE r ON s WHEN v > 0 DO ALERT 'log'", built_in())
[SOURCE] = PLAN.sources
KEYS = [f"key{n}" for n in range(300)]
RECENT, TRUSTED = 100, 200


def crc32(key, count):
    return zlib.crc32(key.encode()) % count


def study(held, seen=(), named=None, counts=(2, 3)):
    """`held` has the keys with state, where CRC32 put them. `seen` has records: a key, a partition and a time."""
    placement = Placement(SourceDecoder(SOURCE), Anchors(PLAN), counts, 2, named)
    for key, partition, time in seen:
        placement.note([Message(topic="t", partition=partition, key=key.encode(), value=b"{}")], time)
    placed = placement.study({Anchor(SOURCE, key): {crc32(key, 2)} for key in held}, RECENT, TRUSTED)
    return {anchor.key: taker for anchor, (_, taker) in placed.moves.items()}, placed


def test_the_state_alone_tells_the_partitioner_of_a_quiet_topic():
    homes, placed = study(KEYS)
    assert homes == {key: crc32(key, 3) for key in KEYS}
    assert placed.partitioner == "crc32"


def test_a_lone_key_is_never_sent_to_a_wrong_partition_and_the_setting_or_a_record_ends_the_doubt():
    doubtful = [key for key in KEYS if not study([key])[0]]
    assert doubtful
    for key in KEYS:
        home = crc32(key, 3)
        assert study([key])[0] in ({}, {key: home})
        assert study([key], named="crc32")[0] == {key: home}
        assert study([key], [(key, home, TRUSTED)])[0] == {key: home}


def test_a_record_by_the_old_count_holds_the_move_up_only_while_it_is_recent():
    moving = next(key for key in KEYS if crc32(key, 2) != crc32(key, 3))
    with pytest.raises(Unsettled):
        study(KEYS, [(moving, crc32(moving, 2), RECENT + 1)])
    assert study(KEYS, [(moving, crc32(moving, 2), RECENT - 1)])[0][moving] == crc32(moving, 3)


def test_a_record_that_was_sent_by_hand_neither_misleads_nor_holds_it_up():
    key = next(key for key in KEYS if crc32(key, 2) == crc32(key, 3))
    homes, placed = study(KEYS, [(key, 2, TRUSTED)])
    assert homes[key] == crc32(key, 3)
    assert placed.has_strays


def test_a_count_that_no_worker_saw_is_allowed_for():
    homes, _ = study(KEYS, [(key, crc32(key, 5), -math.inf) for key in KEYS], counts=(2, 7))
    assert homes == {key: crc32(key, 7) for key in KEYS}


def test_a_wrong_setting_is_not_followed():
    homes, placed = study(KEYS, named="murmur2")
    assert (homes, placed.partitioner) == ({}, None)


def registered(schema):
    return lambda key: b"\0\0\0\0\7" + avro(schema, key)


@pytest.mark.parametrize(
    ("write", "is_known"),
    [
        (lambda key: json.dumps(key, separators=(",", ":"), ensure_ascii=False).encode(), True),
        (lambda key: json.dumps(key).encode(), True),
        (registered(record(site="string", n="int")), True),
        (registered(record(site=["null", "string"], n=["null", "long"])), True),
        (registered(record(n="long", site="string")), False),
        (lambda key: json.dumps(key, indent=2).encode(), False),
    ],
)
def test_a_key_that_was_never_seen_is_spelled_like_those_that_were(write, is_known):
    [source] = check("DECLARE site STRING KEY, n BIGINT KEY, v BIGINT STREAM s TOPIC 't'", built_in()).sources
    spell = find_encoding(source, [(("a", n), write({"site": "a", "n": n})) for n in range(3)])
    wanted = write({"site": "Köln", "n": -70_000}) if is_known else None
    assert (spell and spell(("Köln", -70_000))) == wanted

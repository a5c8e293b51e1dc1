"""The plan of a round, and the records that flow meanwhile."""

import json
import time
import zlib
from collections import deque
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from random import Random
from threading import Event, Thread

from confluent_kafka import KafkaException, Producer

from tests.chaos.patience import wait_for
from tests.support.waiting import PATIENCE

PARTITIONS = 6
"""At the start."""
KEYS = [f"key{n}" for n in range(24)]
MARK, PERIOD_MS, GRACE_MS = 20, 2000, 1000
CLIMB_MS = 4000
ASKS_BELOW, ANSWERS_FROM, WITHIN_MS = 30, 80, 1000
UNLESS_WAIT_MS, ESCALATE_MS = 1000, 12_000
NEVER_OUT = "site7"
"""This site has no outage, so nothing may hold its alerts."""
LAST_SITE = "last"
"""That of each partition's last record, which closes all the periods before its own."""
OUTPUTS = ["counted", "sites", "tallies", "totals", "crowds", "alive", "met", "climbs"]
PLAN = f"""
VAR N = 0
DECLARE k STRING KEY, ts TIMESTAMP, seq BIGINT, site STRING, v BIGINT STREAM events TOPIC '$APP.in' TIME ts
DECLARE k STRING KEY, most BIGINT TABLE limits TOPIC '$APP.limits'

RULE count ON events WHEN TRUE DO SET ?N = ?N + 1
SELECT seq, fragile(v) AS tried, ?N AS before, SUM(v : 5) AS five,
    MAX(v : 10s) AS peak, COUNT(DISTINCT v : 300) AS kinds
STREAM counted FROM events INTO TOPIC '$APP.counted'
RULE mark ON counted WHEN seq / {MARK} = to_integer(seq / {MARK}) EACH
DO ALERT 'hook' MESSAGE '{{k}} {{seq}} {{before}}', DUMP -3 TO 2

SELECT seq, v, most STREAM judged FROM events LOOKUP limits ON k
RULE high ON judged WHEN v > most UNTIL v < 50 DO ALERT 'hook', DUMP -2s TO 1s RETENTION 3

INDEX seen ON events TTL 3s
RULE silent ON seen WHEN expired DO ALERT 'hook'
SELECT site, COUNT(*) AS n STREAM alive FROM seen GROUP BY site INTO TOPIC '$APP.alive'

SELECT k, seq, v, SUM(v : 4) AS four STREAM sites FROM events PARTITION BY site INTO TOPIC '$APP.sites'
RULE surge ON sites WHEN four > 330 DO ALERT 'hook', DUMP -4 TO 1

SELECT COUNT(*) AS n, SUM(v) AS total
STREAM tallies FROM events GROUP BY k EVERY {PERIOD_MS}ms GRACE {GRACE_MS}ms INTO TOPIC '$APP.tallies'
RULE busy ON tallies WHEN n >= 7 DO ALERT 'hook'
RULE stuck ON events WHEN v > 80 FOR 2s UNTIL v < 80 FOR 1s DO ALERT 'hook'

SELECT site, COUNT(*) AS n, SUM(v) AS total
STREAM totals FROM events GROUP BY site EVERY {PERIOD_MS}ms GRACE {GRACE_MS}ms INTO TOPIC '$APP.totals'
SELECT site, n, n > 10 AS many STREAM sized FROM totals
SELECT site, SUM(n : 3) AS three STREAM crowds FROM sized PARTITION BY many INTO TOPIC '$APP.crowds'

SELECT k AS asker, seq AS asked, site STREAM asks FROM events WHERE v < {ASKS_BELOW} AND site != '{LAST_SITE}'
SELECT k AS answerer, seq AS answered, site STREAM answers FROM events WHERE v >= {ANSWERS_FROM}
SELECT asker, asked, answerer, answered STREAM met
FROM asks LEFT JOIN answers ON asks.site = answers.site WITHIN {WITHIN_MS}ms GRACE {GRACE_MS}ms INTO TOPIC '$APP.met'
RULE alone ON met WHEN answerer IS NULL EACH DO ALERT 'hook'

SEQUENCE climb ON events WITHIN {CLIMB_MS}ms
    STEP low{{2}} WHEN v < 40 STEP NOT top WHEN v > 90 STEP high WHEN v > low.v + 40
SELECT matched.seq STREAM climbs FROM climb INTO TOPIC '$APP.climbs'
SEQUENCE slump ON events BY site WITHIN 1s STEP dip WHEN v < 5 STEP NOT rise WHEN v > 80
RULE slumped ON slump WHEN TRUE DO ALERT 'hook'

RULE fever ON events WHEN v > 90 UNTIL v < 30 DO ALERT 'pager' GROUP BY site WAIT 2s
RULE outage ON events WHEN v < 8 AND site != '{NEVER_OUT}' UNTIL v > 80 DO ALERT 'hook'
RULE ache ON events WHEN v > 90 UNTIL v < 15 DO ALERT 'pager' UNLESS outage ON site WAIT {UNLESS_WAIT_MS}ms
RULE grave ON events WHEN v > 96 UNTIL v < 2 DO ALERT 'pager' REPEAT 3s ESCALATE TO 'manager' AFTER {ESCALATE_MS}ms
"""
STORED_RULES = {
    "low": "RULE low ON events WHEN v < {} DO ALERT 'hook'",
    "lull": "RULE lull ON sites WHEN four < 20 * {} DO ALERT 'hook'",
    "few": "RULE few ON crowds WHEN three < 5 * {} EACH THROTTLE 2s DO ALERT 'hook'",
}
_BEAT_SECONDS = 0.1


class Load:
    """About 50 records a second. Keys fall silent, a few records are bad or make a plugin raise, and the table changes.

    Each partition stands for a producer of its own, which a fault can hold up or give a wrong clock.
    """

    def __init__(self, app, seed):
        self._app, self._random = app, Random(seed)
        settings = {"enable.idempotence": True, "message.timeout.ms": 0, "log_level": 0}
        self._producer = Producer({"bootstrap.servers": app.kafka.address} | settings)
        self._sent, self._silent_until = dict.fromkeys(KEYS, 0), dict.fromkeys(KEYS, 0)
        self.written = {}
        """By partition and offset: when Kafka confirmed the record, in milliseconds."""
        self.partitions = PARTITIONS
        """How many the producers know of."""
        self._queues, self._numbers = {key: deque() for key in KEYS}, count()
        self._paces, self._skews, self._furthest = {}, {}, 0
        self._stopping = Event()
        self._thread = Thread(target=self._run, daemon=True)

    def __enter__(self):
        for key in KEYS:
            self._set_limit(key)
        assert self._producer.flush(PATIENCE) == 0
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        self._send_what_is_due()
        time.sleep(max(self._furthest - _now(), 0) / 1000 + (PERIOD_MS + GRACE_MS + 500) / 1000)
        for key in {self._partition_of(key): key for key in KEYS}.values():
            self._send(key, {"ts": _now(), "seq": self._sent[key], "v": 0, "site": LAST_SITE}, 0)
        assert self._producer.flush(PATIENCE) == 0

    @contextmanager
    def paced(self, partition, speed):
        """The producer sends its records in order, at that share of their speed. Afterwards it catches up at once."""
        self._paces[partition] = _now(), speed
        yield
        del self._paces[partition]

    @contextmanager
    def skewed(self, partition, devices, seconds):
        """That many of the partition's devices date their records so much later than they should."""
        keys = [key for key in KEYS if self._partition_of(key) == partition]
        self._skews[partition] = dict.fromkeys(keys[:devices], seconds * 1000)
        yield
        del self._skews[partition]

    def use(self, partitions):
        """The producers learn that the topic has grown."""
        topic = self._app.input

        def known():
            with suppress(KafkaException):
                return len(self._producer.list_topics(topic, 5).topics[topic].partitions) == partitions

        wait_for(known, "the producers to see the new partitions")
        self.partitions = partitions

    def _partition_of(self, key):
        """As librdkafka's default partitioner has it."""
        return zlib.crc32(key.encode()) % self.partitions

    def _run(self):
        random, beat = self._random, 0
        while not self._stopping.wait(_BEAT_SECONDS):
            beat += 1
            for key in random.sample(KEYS, 6):
                # The last partition is idle for so long that the shuffle stops waiting for it.
                resting = self._partition_of(key) == PARTITIONS - 1 and beat % 600 > 200
                if random.random() < 0.01:
                    self._silent_until[key] = beat + random.randrange(20, 80)
                if beat >= self._silent_until[key] and not resting:
                    self._make_record(key)
            self._send_what_is_due()
            if random.random() < 0.03:
                self._set_limit(random.choice(KEYS))
            self._producer.poll(0)

    def _make_record(self, key):
        random, now, skew = self._random, _now(), self._skews.get(self._partition_of(key), {}).get(key, 0)
        record = {"ts": now + skew - random.randrange(300), "seq": self._sent[key], "v": random.randrange(100)}
        if skew < 60_000:  # A time that is further ahead is replaced by the arrival.
            self._furthest = max(self._furthest, record["ts"])
        record["site"] = f"site{random.randrange(8)}"
        if random.random() < 0.005:
            record["ts"] = record["v"] = "bad"
        else:
            self._sent[key] += 1
        # With a stamp from the future, the arrival is the worker's wall, which only the journal knows.
        stamp_ahead = 600_000 if random.random() < 0.01 and not skew else 0
        self._queues[key].append((now, partial(self._send, key, record, stamp_ahead)))

    def _send_what_is_due(self):
        now, due = _now(), []
        for key, queue in self._queues.items():
            start, speed = self._paces.get(self._partition_of(key), (now, 1))
            while queue and queue[0][0] <= start + (now - start) * speed:
                due.append(queue.popleft())
        for _, send in sorted(due, key=lambda each: each[0]):
            send()

    def _send(self, key, record, stamp_ahead):
        def confirmed(_, message):
            self.written[message.partition(), message.offset()] = _now()

        options = {"timestamp": _now() + stamp_ahead, "on_delivery": confirmed}
        value = json.dumps(record | {"sent": next(self._numbers)})  # The audit's order, across partitions.
        self._producer.produce(self._app.input, value, key, self._partition_of(key), **options)

    def _set_limit(self, key):
        self._producer.produce(f"{self._app.name}.limits", json.dumps({"most": self._random.randrange(94, 100)}), key)


def _now():
    return round(time.time() * 1000)

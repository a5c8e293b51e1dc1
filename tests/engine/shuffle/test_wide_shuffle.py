"""What a shuffle sends and saves must follow its rows, and not the square of its partitions."""

import json

import pytest

from tests.support.driver import built_in
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.intake import Batch
from tocsin.engine.shuffle.batches import ShuffleBatch, addressed, decode_shuffle_batch, encode_shuffle_batch
from tocsin.engine.shuffle.merge import Merge, Progress
from tocsin.engine.shuffle.rows import Rows
from tocsin.engine.shuffle.sender_reports import SenderReport, as_table
from tocsin.kafka.records.journal import decode_merges, encode_merges
from tocsin.language.check.plan import check
from tocsin.plugin import SECOND
from tocsin.runner.reading.report_pace import ReportPace

PLAN = """DECLARE k STRING KEY, site STRING STREAM s TOPIC 't'
SELECT COUNT(* : 10) AS n STREAM sites FROM s PARTITION BY site
RULE busy ON sites WHEN n > 100 DO ALERT 'log'"""


@pytest.fixture(scope="module")
def plan():
    return check(PLAN, built_in())


def test_a_commit_sends_one_batch_to_each_receiver_and_saves_only_the_senders_that_had_rows(plan):
    count, offset = 20, 0
    engines = [Engine(plan, number, partitions=count) for number in range(count)]

    def commit(watermark):
        nonlocal offset
        for engine in engines:
            engine.advance("s", watermark)
        sent = list(addressed([each for engine in engines for each in engine.shuffle.send(0, {})], count))
        for offset, (receiver, batch) in enumerate(sent, offset + 1):  # noqa: B020
            engines[receiver].shuffle.receive(decode_shuffle_batch(encode_shuffle_batch(batch)), offset)
        rows = sum(engine.shuffle.merge() for engine in engines)
        saved = [(json.loads(name), value) for engine in engines for name, value in engine.checkpoint().items()]
        return len(sent), rows, [(name[3:], len(value)) for name, value in saved if name[0] == "shuffle"]

    for sender in (3, 7):
        engines[sender].feed("s", Batch(["a"], [sender], [sender], [["a"], ["north"]]))
        batches, rows, saved = commit(sender + 1)
        assert (batches, rows) == (count + 1, 1)
        assert [senders for senders, _ in saved if senders] == [[sender]]
        assert max(size for _, size in saved) < 100


class Receiver:
    """One merge of three senders."""

    def __init__(self, plan):
        [stage] = (stage for stage in plan.stages if stage.shuffled)
        self.merge, self._names, self.log = Merge(plan, stage, 3), (stage.task_name, stage.roots[0].name), []

    def hear(self, *reports, watermarks=()):
        rows = Rows.of([(watermark, watermark, "north") for watermark in watermarks])
        self.log.append(ShuffleBatch(*self._names, as_table(*reports), rows=rows))
        self.merge.receive(self.log[-1], len(self.log) - 1)
        return self.merge.release().watermarks.tolist()


def test_a_resting_sender_is_left_out_only_of_what_was_sent_before_it_last_spoke(plan):
    receiver = Receiver(plan)
    for at in range(1, 41):
        assert receiver.hear(SenderReport(0, at, at=at), watermarks=[at]) == []
        assert receiver.hear(SenderReport(0, at, at=at), SenderReport(1, at, at=at)) == []
    assert receiver.hear(SenderReport(2, at=2, idle=True)) == [1, 2]
    assert receiver.hear(SenderReport(2, at=38, idle=True)) == list(range(3, 39))
    assert receiver.hear(SenderReport(0, 99, at=99), SenderReport(1, 99, at=99)) == []


def test_a_restored_merge_takes_each_row_once_even_if_it_is_restored_again_half_way(plan):
    receiver = Receiver(plan)
    receiver.hear(SenderReport(0, 9), watermarks=[1, 8, 9])
    receiver.hear(SenderReport(1, 2), watermarks=[2])
    receiver.hear(SenderReport(0, 10), watermarks=[10])
    assert receiver.hear(SenderReport(1, 5), SenderReport(2, 5)) == [1, 2]
    for read_again in (receiver.log[:1], receiver.log):
        saved, receiver.merge = receiver.merge.save(), Receiver(plan).merge
        receiver.merge.load(saved)
        for offset, batch in enumerate(read_again):
            receiver.merge.receive(batch, offset)
    assert receiver.hear(*(SenderReport(sender, 20) for sender in range(3))) == [8, 9, 10]


def test_progress_is_stored_as_the_counts_that_changed():
    now = Progress(9, {"s": {0: 4, 5: 2, 7: 1}})
    news = now.since(Progress(3, {"s": {0: 4, 5: 1}}))
    assert decode_merges(encode_merges({"m": news})) == {"m": Progress(9, {"s": {5: 2, 7: 1}})}
    assert now.agrees_with(news)
    assert not Progress(9, {"s": {0: 4, 5: 2}}).agrees_with(news)


def test_progress_of_version_1_has_a_count_for_every_sender():
    stored = {"m": {"clock": 9, "taken": {"s": [4, 0, 2]}, "senders": {}}}
    assert decode_merges(stored) == {"m": Progress(9, {"s": {0: 4, 1: 0, 2: 2}})}


@pytest.mark.parametrize(("partitions", "beats"), [(4, 120), (100, 10), (10_000, 2)])
def test_an_idle_partition_tells_less_often_the_more_there_are_but_answers_when_asked(partitions, beats):
    pace, told = ReportPace(partitions), 0
    for wall in range(0, 60 * SECOND, SECOND // 2):
        pace.note_look(wall)
        told += pace.is_due
        pace.note_told()
    assert told == beats
    assert not pace.is_due
    pace.note_asked()
    assert pace.is_due

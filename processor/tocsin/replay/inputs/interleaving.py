"""These functions read several topic partitions as one sequence, for keys whose records lie in more than one."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, groupby

from confluent_kafka import Message

from tocsin.common.clock import wall
from tocsin.engine.inputs.intake import CLOCK_SKEW
from tocsin.kafka.client.cluster import PartitionId
from tocsin.kafka.client.message_columns import Messages
from tocsin.plugin import MILLISECOND
from tocsin.replay.inputs.reader import RangeReader


def take_in_order(reader: RangeReader, ends: Mapping[PartitionId, int]) -> list[Message]:
    """Takes some messages from before the ends, in the order of their timestamps and each partition's own order.

    Returns none while any partition has yet to be fetched, since that one's next message may be the earliest.
    """
    buffers = {tp: reader.buffers[tp] for tp, end in ends.items() if reader.buffers[tp].position < end}
    if not buffers or not all(buffer.runs for buffer in buffers.values()):
        return []
    runs = {tp: buffer.runs[0][: buffer.runs[0].before(ends[tp])] for tp, buffer in buffers.items()}
    stamps = {tp: _rising_stamps(run) for tp, run in runs.items()}
    bound = min(each[-1] for each in stamps.values())
    taken: list[tuple[int, Message]] = []
    for tp, run in runs.items():
        if count := bisect_right(stamps[tp], bound):
            taken += zip(stamps[tp], reader.take(tp, run.offsets.item(count - 1) + 1), strict=False)
    taken.sort(key=lambda pair: pair[0])
    return [message for _, message in taken]


def by_home(messages: Sequence[Message], homes: Sequence[int]) -> dict[int, list[Message]]:
    """Groups the messages by their home, which is the partition that has their key's state."""
    found: defaultdict[int, list[Message]] = defaultdict(list)
    for home, message in zip(homes, messages, strict=True):
        found[home].append(message)
    return found


def old_partition_first(messages: Sequence[Message], old: int) -> list[Message]:
    """Breaks ties of timestamps in favour of the partition that keys have left, whose records were sent first."""
    ties = (tied for _, tied in groupby(messages, Message.timestamp))
    return [message for tied in ties for message in sorted(tied, key=lambda each: each.partition() != old)]


def _rising_stamps(run: Messages) -> list[int]:
    """Returns the running maximum of the timestamps.

    One from the future is ignored: it tells nothing of when its message came, and must not hold up those behind it.
    """
    latest = (wall() + CLOCK_SKEW) // MILLISECOND
    return list(accumulate((stamp if stamp <= latest else 0 for stamp in run.timestamps.tolist()), max))

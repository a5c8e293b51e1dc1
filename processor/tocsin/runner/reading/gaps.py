"""Takes a partition past a change of its input, or raises RunError if the settings ask for a stop."""

import logging
from collections.abc import Mapping

from tocsin.common.errors import RunError
from tocsin.kafka.changelog.restore import Restored
from tocsin.kafka.inputs.gaps import Gap
from tocsin.kafka.topics.app_topics import RESET_OFFSETS
from tocsin.runner.partition import Partition
from tocsin.runner.watchdog.tallies import MOVED, tally_name

log = logging.getLogger(__name__)

INPUT_CHANGES = "gaps and moved offsets"


def cross_gap(partition: Partition, gap: Gap) -> None:
    """Journals the gap, and moves the partition's offset to its end."""
    tally = {tally_name(gap.cause, gap.topic): max(gap.end - gap.start, 1)}
    _report(partition, str(gap), f"The app goes on from offset {gap.end}, with its state", tally)
    partition.journal.write("Gap", **gap.to_journal(partition.number, partition.app.clock.wall()))
    if gap.partition == partition.number:
        partition.offsets[gap.topic] = gap.end
        partition.cold.cross(gap)
    else:
        partition.added[gap.topic, gap.partition] = gap.end
    partition.wait_after_gap(gap.topic)


def follow_restore(partition: Partition, restored: Restored) -> None:
    """Deals with the changes that a restore has found. Call it once the partition is loaded."""
    for gap in restored.gaps:
        cross_gap(partition, gap)
    group = partition.app.names.app
    for topic, offset in restored.moved.items():
        change = (
            f"someone moved the offset of the group {group} for {topic} partition {partition.number} to "
            f"{offset}, but the state is that of offset {partition.offsets[topic]}"
        )
        outcome = "The app goes on from the state's. To skip records, use tocsin reset offsets"
        _report(partition, change, outcome, {tally_name(MOVED, topic): 1})


def _report(partition: Partition, change: str, outcome: str, tally: Mapping[str, int]) -> None:
    app = partition.app
    if app.options.stops_on_input_change:
        raise RunError(f"{change}. To go on, {RESET_OFFSETS}")
    log.error("%s. %s", change, outcome)
    app.summary.counts[INPUT_CHANGES] += 1
    app.summary.gap_met_at = app.clock.wall()
    if app.options.notify:  # Or it would page long afterwards, once somebody had set that.
        partition.tallies.add(tally)

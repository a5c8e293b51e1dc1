"""Sends the ends of an app's delivered alerts, before `reset all` forgets them."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from tocsin.common.clock import wall
from tocsin.common.errors import RunError, UsageError
from tocsin.delivery.correlation.effects import ALERT
from tocsin.delivery.outbox.cursor import UNQUEUED
from tocsin.delivery.outbox.saved_alerts import saved_alerts
from tocsin.delivery.policy.routes import origin_of, place_of
from tocsin.delivery.scheduling.state import Name
from tocsin.delivery.sending.destinations import Destinations
from tocsin.engine.outputs import Address
from tocsin.kafka.changelog.checkpoints import last_checkpoints
from tocsin.kafka.client.cluster import Cluster, PartitionId, Topic, with_retries
from tocsin.kafka.client.reading import read_all
from tocsin.kafka.records.messages import decode_firing
from tocsin.kafka.topics.app_topics import Names
from tocsin.plugin import Firing, Reject, Retry

_REASON = "the app was reset"
_WAITS = (0.5, 2.0)
_LONGEST_ASKED_WAIT = 60.0
_FAILURES_IN_AN_OUTAGE = 5
_WITHOUT = "or add --no-resolve to leave the alerts open"

Notice = tuple[Firing, Any]
Notices = dict[tuple[str, Name], Notice]
"""Each notice is a firing and its payload. The key is the sink and the alert's name."""


def resolve_alerts(
    cluster: Cluster, names: Names, topics: Mapping[str, Topic], connect: Callable[[], Destinations], apply: bool
) -> Iterator[str]:
    """Sends the ends, and yields a line for each sink. Without `apply`, it sends nothing.

    It raises UsageError before it sends anything if the settings lack one of the sinks, and RunError if a sink fails.
    """
    by_sink = defaultdict(list)
    for (sink, _), (firing, payload) in sorted(_delivered(cluster, names, topics).items(), key=lambda item: item[0]):
        by_sink[sink].append((_end_of(firing), payload))
    if not by_sink:
        return
    destinations = connect()
    for sink in by_sink:
        try:
            destinations.sink(sink)
        except ValueError as error:
            raise UsageError(f"the alerts that are open at {sink} can't be resolved: {error}, {_WITHOUT}") from None
    failures: list[str] = []
    for sink, ends in by_sink.items():
        yield f"resolve the alerts that are open at the sink {sink}: {len(ends):,}"
        if apply:
            failures += yield from _send_all(destinations, sink, ends)
    if failures:
        raise RunError(f"{'; '.join(failures)}, so nothing was deleted: run this again once it does, {_WITHOUT}")


def _delivered(cluster: Cluster, names: Names, topics: Mapping[str, Topic]) -> Notices:
    """Returns the last notice of each alert that a sink may take for open.

    The state knows them. Where it is lost, the outbox tells which alerts began and did not end.
    """
    state, outbox, intact = topics.get(names.state), topics.get(names.firings), set()
    if state:
        starts = with_retries(lambda: cluster.starts(state.tps))
        intact = {number for number in last_checkpoints(cluster, names.app, state) if not starts[state.name, number]}
    lost = [tp for tp in outbox.tps if tp[1] not in intact] if outbox else []
    notices = _unended(cluster, names, lost) if lost else {}
    saved = saved_alerts(cluster, names.app, state) if state else []
    for sink, name, alert in saved:
        is_in_doubt = alert.maybe_sent and alert.phase != "resolved" and not alert.routed_to
        if alert.phase in ("sent", "ending") or is_in_doubt:
            notices[sink, name] = (
                alert.start if alert.phase == "sent" and alert.start else (alert.firing, alert.payload)
            )
        else:
            notices.pop((sink, name), None)
    return notices


def _unended(cluster: Cluster, names: Names, tps: list[PartitionId]) -> Notices:
    """Returns the starts in these partitions of the outbox whose episodes have no end there."""
    begun: Notices = {}
    ended = set()  # Partitions may have been added since, so an end can be read before its start.
    for message in chain.from_iterable(read_all(cluster, names.app, tps)):
        firing, _, effects = decode_firing(message.value() or b"")
        if firing.status == "resolved":
            ended.add(firing.episode)
        elif firing.is_open:
            alerts = [effect for effect in effects if effect.address.action == ALERT]
            for n, (address, sequence, payload) in enumerate(alerts):
                place = place_of(address, payload, sum(earlier.address == address for earlier in alerts[:n]))
                if origin := origin_of(address, payload):
                    begun.pop((origin.route, (firing.episode, origin.place)), None)
                if sequence != UNQUEUED:  # Partition 0 has what the correlator sent for such an alert.
                    begun[address.target, (firing.episode, place)] = firing, payload
    return {key: notice for key, notice in begun.items() if notice[0].episode not in ended}


def _end_of(firing: Firing) -> Firing:
    """Returns the end of a firing. Its id is the same each time, so that a receiver can tell a second run's repeats."""
    if firing.status == "resolved":
        return firing
    id = hashlib.sha256(f"{firing.episode} reset".encode()).hexdigest()[:32]
    return replace(firing, id=id, status="resolved", time=max(firing.time, wall()), reason=_REASON)


def _send_all(destinations: Destinations, sink: str, ends: list[Notice]) -> Generator[str, None, list[str]]:
    """Yields a line for each end that is rejected, and returns what is wrong if others might yet get through.

    An end that the sink refuses doesn't keep it from getting the rest.
    """
    answered, in_a_row, last_error = 0, 0, None
    with ThreadPoolExecutor(destinations.concurrency(sink)) as threads:
        for (firing, _), error in zip(ends, threads.map(partial(_send, destinations, sink), ends), strict=True):
            if isinstance(error, Reject):
                yield f"{sink} rejected the end of {firing.episode}, which stays open there: {error}"
            if error is None or isinstance(error, Reject):
                answered, in_a_row = answered + 1, 0
                continue
            in_a_row, last_error = in_a_row + 1, error
            if in_a_row == _FAILURES_IN_AN_OUTAGE or (isinstance(error, Retry) and error.away):
                threads.shutdown(cancel_futures=True)
                break
    left = len(ends) - answered
    return [f"{sink} doesn't take the ends of {left:,} of its alerts ({last_error})"] if left else []


def _send(destinations: Destinations, sink: str, end: Notice) -> Exception | None:
    """Sends one end, and returns the last error if it fails. Someone is waiting, so it gets only a few tries."""
    waits = iter(_WAITS)
    while True:
        try:
            destinations.deliver(Address(ALERT, sink), *end)
            return None
        except Exception as error:
            if isinstance(error, Reject) or (wait := next(waits, None)) is None:
                return error
            time.sleep(max(wait, min(getattr(error, "after", None) or 0, _LONGEST_ASKED_WAIT)))

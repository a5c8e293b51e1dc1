"""While a destination fails, finds the effects in its queue whose stored rule has another one now."""

import time
from collections.abc import Callable, Hashable, Mapping

from confluent_kafka import Consumer, TopicPartition

from tocsin.delivery.destinations import Destinations
from tocsin.delivery.ledger import Ledger
from tocsin.delivery.revisions import end_of
from tocsin.delivery.state import Alert, DestinationState, Name
from tocsin.engine.outputs import Address
from tocsin.kafka.messages import decode_firing
from tocsin.kafka.reading import fetch
from tocsin.kafka.stalls import Stale

_SECONDS_AT_A_TIME = 0.1
_MOST_MOVED = 100_000
"""In one partition's state. Others wait for their turn."""


class LookAhead:
    """On the outbox reader's thread. What it moves is noted in the state, so that the scheduler passes over it."""

    def __init__(self, address: Address, destinations: Destinations, open_reader: Callable[[], Consumer]) -> None:
        self._address, self._open_reader = address, open_reader
        self._destinations, self._gate = destinations, destinations.gate
        self._consumer: Consumer | None = None
        self._edition: Hashable = None

    def go_on(self, ledgers: Mapping[int, Ledger]) -> None:
        """Reads a little further, or from the cursors again if the gate may have changed its mind."""
        if not self._gate.may_revise:
            return
        try:
            if (edition := self._gate.look()) != self._edition or self._consumer is None:
                self._edition, self._consumer = edition, self._start_over(ledgers)
            deadline = time.monotonic() + _SECONDS_AT_A_TIME
            while time.monotonic() < deadline and (messages := fetch(self._consumer, 0, most=200)):
                for message in (message for message in messages if not message.error()):
                    self._pass(ledgers[message.partition() or 0], message.value() or b"")
        except Stale:
            self.close()

    def close(self) -> None:
        if self._consumer:
            self._consumer.close()
        self._consumer = None

    def _start_over(self, ledgers: Mapping[int, Ledger]) -> Consumer:
        address = self._address
        for state in (ledger.states[address] for ledger in ledgers.values()):
            for name, alert in [*state.stages["cleared"].items(), *state.stages["held"].items()]:
                self._move(state, name, alert, ends=True)
        self.close()
        consumer = self._open_reader()
        consumer.assign([TopicPartition(g.topic(address), n, g.cursors[address].offset) for n, g in ledgers.items()])
        return consumer

    def _pass(self, ledger: Ledger, value: bytes) -> None:
        address, (firing, _, effects) = self._address, decode_firing(value)
        state, cursor, pager = ledger.states[address], ledger.cursors[address], self._destinations.pager(address)
        for place, (_, sequence, payload) in enumerate(effect for effect in effects if effect.address == address):
            if sequence < cursor.settled:
                continue
            name = firing.episode, place
            if firing.status == "resolved":
                if (known := state.get(name)) and known.moved_to is not None:
                    state.move_end(name, *end_of(known, self._destinations.catalog, address, firing, payload))
            elif not state.get(name) and len(state.stages["moved"]) < _MOST_MOVED:
                doubt = sequence < cursor.inherited and not (pager and pager.limit)
                alert = Alert(firing, payload, "held", time.time(), maybe_sent=doubt)
                self._move(state, name, alert, ends=bool(pager and firing.status == "firing"))

    def _move(self, state: DestinationState, name: Name, alert: Alert, ends: bool) -> None:
        asked = self._address, alert.firing, name[1]
        revision = None if self._gate.stops(*asked) else self._gate.revise(*asked)
        has_untracked_end = revision and revision.memos and alert.firing.status == "firing" and not ends
        if revision and revision.target != self._address.target and not has_untracked_end:
            state.move(name, alert.revised(revision), revision.target)

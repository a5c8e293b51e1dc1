"""Keeps the open episodes of an app's own troubles, in the checkpoint of partition 0."""

import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from tocsin.engine.outputs import Address, Fired
from tocsin.kafka.records.troubles import TROUBLES
from tocsin.plugin import Firing, Status
from tocsin.runner.watchdog.diagnosis import Trouble

QUIET = 300.0
"""For how many seconds a trouble must stay away before its episode ends."""


def address_of(sink: str) -> Address:
    return Address("ALERT", sink)


class Episodes:
    """Makes firings that are committed and delivered like a rule's. They are not listed, since no replay has them."""

    def __init__(self, saved: Mapping[str, Any] | None) -> None:
        saved = saved or {"seen": {}, "open": []}
        self.seen: Mapping[str, int] = saved["seen"]
        """The sum of the tallies, as far as they have been judged."""
        self.open = {Trouble(each["rule"], each["subject"]): each for each in saved["open"]}
        self._quiet_since: dict[Trouble, float] = {}
        self._shown: set[Trouble] = set()

    def save(self) -> dict[str, Any] | None:
        return {"seen": self.seen, "open": list(self.open.values())} if self.seen or self.open else None

    def follow(self, troubles: Mapping[Trouble, str], sink: str | None, now: float, wall: int) -> Iterator[Fired]:
        """Opens an episode for each new trouble, and ends those that have stayed away.

        A new owner of the partition counts that time afresh, since nobody may have been watching before it.
        """
        for trouble, message in troubles.items():
            self._quiet_since[trouble] = now
            self._shown.add(trouble)
            if sink and trouble not in self.open:
                self.open[trouble] = trouble._asdict() | {"id": uuid.uuid4().hex, "sink": sink, "message": message}
                yield _fired(self.open[trouble], "firing", wall)
        for trouble in [each for each in self.open if now - self._quiet_since.setdefault(each, now) >= QUIET]:
            yield _fired(self.open.pop(trouble), "resolved", wall)

    def end_unseen(self, wall: int) -> Iterator[Fired]:
        """Ends the episodes that have not shown in this run, since --until-end may be over before QUIET is."""
        for trouble in [each for each in self.open if each not in self._shown]:
            yield _fired(self.open.pop(trouble), "resolved", wall)


def _fired(episode: Mapping[str, str], status: Status, wall: int) -> Fired:
    rule, start = episode["rule"], episode["id"]
    key = {"subject": episode["subject"]} if episode["subject"] else {}
    id, reason = (start, None) if status == "firing" else (f"{start}-end", "it has not shown for a while")
    firing = Firing(id, start, rule, "", key, 0, wall, status, {}, {"message": episode["message"]}, reason)
    # This is the stored form of an ALERT's effect.
    payload = {"message": episode["message"], "severity": TROUBLES[rule], "labels": key}
    return Fired(firing, [(address_of(episode["sink"]), payload)], listed=False)

"""Defines what the correlator remembers, and its state records. Times in seconds are on the correlator's clock."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, Literal

import msgspec

from tocsin.delivery.correlation.effects import ALERT, Request
from tocsin.engine.outputs import Address
from tocsin.plugin import Firing
from tocsin.schemas import avro

KEY_PREFIX = b'["correlation",'
RECORDS_A_COMMIT = 5000
"""Changes that can wait fill a commit only up to this many records."""

Name = tuple[str, str]
"""A member is named by its episode and its sink."""
GroupKey = tuple[str, str, str, str, str]
"""A group is named by its sink, stream, rule and status, and by its values as JSON."""

Phase = Literal["waiting", "silenced", "inhibited", "grouped"]
"""A phase says why a member is with the correlator.

- waiting: its first wait, for an inhibitor or for the rest of its group, is not over.
- silenced: the delivery policy mutes it.
- inhibited: an inhibitor is open, or has only just ended.
- grouped: it is in a group that has started.
"""


class Member(msgspec.Struct, omit_defaults=True, gc=False):
    """A member is one alert for one sink. One with no GROUP BY is forgotten as soon as it is released."""

    sink: str
    firing: Firing
    payload: dict[str, Any]
    request: Request
    due: float
    """Its first wait is over at this time."""
    phase: Phase = "waiting"
    inhibitor: str | None = None
    """This rule holds it, while it is inhibited."""
    group: str | None = None
    """This is the episode of its group, once it is grouped."""
    joined: int = 0
    """Its group had sent this many notices when it joined."""
    end: tuple[Firing, dict[str, Any]] | None = None
    """It has ended with this firing and payload, and nobody has been told of it yet."""
    is_late: bool = False
    """Its group started without it. Any other that is saved as waiting is in its group, if that has started."""
    in_doubt: bool = False
    """Firings were lost unread while it was open, and its end may be among them."""

    @property
    def name(self) -> Name:
        return self.firing.episode, self.sink

    @property
    def lost_id(self) -> str:
        """If its end was lost, it is resolved by hand under this id. Under its episode's, the rule would end it."""
        return f"{self.firing.episode}-lost"

    @property
    def address(self) -> Address:
        return Address(ALERT, self.sink)

    @property
    def ended_at(self) -> int | None:
        """Returns the event time of its end, or None while it is open. A firing of an EACH rule ends at once."""
        if self.end:
            return self.end[0].time
        return self.firing.time if self.firing.status == "fired" else None

    @property
    def group_key(self) -> GroupKey | None:
        if (group := self.request.group) is None:
            return None
        values = msgspec.json.encode(group.values, order="sorted").decode()
        return self.sink, self.firing.stream, self.firing.rule, self.firing.status, values


class Group(msgspec.Struct, gc=False):
    """This is a group that has started, as its last notice had it."""

    firing: Firing
    payload: dict[str, Any]
    wait: float
    told_at: float
    notices: int = 1
    total: int = 0
    """This many alerts have joined it."""
    latest: int = 0
    """This is the latest event time at which a member has opened or ended."""
    reason: str | None = None
    """The member that ended last gave this reason, such as who resolved it."""


class InhibitorEpisode(msgspec.Struct, omit_defaults=True, gc=False):
    """This is an episode of a rule that an UNLESS names. It is kept for a while after its end."""

    rule: str
    values: dict[str, Any]
    start: int
    end: int | None = None
    """Both `start` and `end` are event times."""
    ended_at: float = 0.0


class Passing(msgspec.Struct, gc=False):
    """This effect is no member's, such as the end of a released alert. It only waits for the next poll."""

    sink: str
    firing: Firing
    payload: dict[str, Any]


Record = Member | Group | InhibitorEpisode | Passing
_KINDS: dict[str, Any] = {"member": Member, "group": Group, "inhibitor": InhibitorEpisode, "passing": Passing}


class Unsaved(dict[tuple[str, ...], Record | None]):
    """These records have changed since the last commit. A key is a kind and a name, and None removes the record."""

    def __init__(self) -> None:
        super().__init__()
        self._put_off: dict[tuple[str, ...], Record] = {}

    def put_off(self, key: tuple[str, ...], record: Record) -> None:
        """Notes a change that a restore can work out by itself, and so may wait for a commit that has room."""
        if key in self or len(self) < RECORDS_A_COMMIT:
            self[key] = record
        else:
            self._put_off[key] = record

    def take(self) -> dict[bytes, bytes | None]:
        encode = msgspec.json.encode
        taken = {
            encode(("correlation", *key)): None if record is None else avro.encode("correlation", body=encode(record))
            for key, record in self.items()
        }
        for key in self.keys() & self._put_off.keys():
            del self._put_off[key]
        self.clear()
        self.update((key, self._put_off.pop(key)) for key in list(islice(self._put_off, RECORDS_A_COMMIT)))
        return taken


def decode_records(records: Mapping[bytes, bytes]) -> Iterator[tuple[Any, Record]]:
    """Yields the names and values of the correlator's records among a partition's state records."""
    for key, value in records.items():
        if key.startswith(KEY_PREFIX):
            _, kind, *name = msgspec.json.decode(key)
            yield tuple(name), msgspec.json.decode(avro.decode("correlation", value)["body"], type=_KINDS[kind])

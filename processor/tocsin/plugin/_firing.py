"""These classes are what a rule produces: firings, and captured records."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tocsin.plugin._time import format_time
from tocsin.plugin._values import Field

Status = Literal["fired", "firing", "updated", "resolved"]
SEVERITIES = ("info", "warning", "error", "critical")
"""An alert has one of these severities. The least severe comes first."""


@dataclass(slots=True)
class Firing:
    """A firing is one event of a rule for one key: it has fired, or its episode has begun, changed or ended.

    `key` and `record` hold JSON values, so their times are RFC 3339 text.
    """

    id: str
    episode: str
    rule: str
    stream: str
    key: dict[str, Any]
    index: int
    time: int
    status: Status
    record: dict[str, Any]
    annotations: dict[str, str] = field(default_factory=dict)
    reason: str | None = None
    """This says why an episode was resolved, when no record did it."""
    cut: bool = False
    """This is set if values were shortened to fit a Kafka message."""
    rule_version: int | None = None
    """This is the version of a stored rule. The end of an episode has the version of its start."""
    digits: dict[str, str] = field(default_factory=dict, compare=False)
    """An action's pure half gets the record's DECIMALs here as text, since a float doesn't tell 0.30 from 0.3."""
    update: int = 0
    """An episode's updates are numbered from 1. Its end has the number of the last."""

    @property
    def is_start(self) -> bool:
        """Returns whether the rule has fired, as opposed to an episode having changed or ended."""
        return self.status in ("fired", "firing")

    @property
    def is_open(self) -> bool:
        """Returns whether an episode is open as of this firing."""
        return self.status in ("firing", "updated")

    @property
    def is_shadow(self) -> bool:
        """Returns whether the firing is of a SHADOW rule, and so has no effects."""
        return self.annotations.get("tocsin.shadow") == "true"

    def mark_as_shadow(self) -> None:
        self.annotations["tocsin.shadow"] = "true"

    def to_json(self) -> dict[str, Any]:
        shown: dict[str, Any] = {
            "id": self.id,
            "episode": self.episode,
            "rule": self.rule,
            "stream": self.stream,
            "key": self.key,
            "index": self.index,
            "time": format_time(self.time),
            "status": self.status,
            "record": self.record,
        }
        optional = ("annotations", "reason", "cut", "rule_version")
        if self.is_shadow:
            shown["shadow"] = True
        return shown | {name: value for name in optional if (value := getattr(self, name))}


@dataclass(frozen=True, slots=True)
class Capture:
    """A capture holds the records around a firing that an action asked for."""

    firing: Firing
    stream: str
    fields: Sequence[Field]
    records: Sequence[Sequence[Any]]
    """Each record has its time, its number in the key's stream, and then its fields."""
    complete: bool
    missing: int = 0
    """This many records were asked for from before the first that there is."""
    coordinates: Sequence[tuple[int | None, int | None]] = field(default=(), compare=False)
    """For each record, this has the partition and offset of the Kafka message that it came of, or two Nones.

    Left empty, it is filled with Nones.
    """
    trigger: int | None = None
    """This is the place in `records` of the stream's newest record as the rule fired. It may lie outside them."""
    condition: str = ""
    """This describes the rule's condition as it fired, as the JSON that a dump's header has."""

    def __post_init__(self) -> None:
        if not self.coordinates:
            object.__setattr__(self, "coordinates", [(None, None)] * len(self.records))

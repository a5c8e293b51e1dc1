"""The settings that a worker is started with."""

from dataclasses import dataclass, field

from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.logs.deployments import Beginning
from tocsin.runner.reading.idleness import Waits


@dataclass(frozen=True)
class RescalingOptions:
    """Says how a rescaling finds out where producers put each key."""

    settle: float = 300
    """For this many seconds no producer may have used an old count. Kafka's clients refresh their metadata so often."""
    partitioner: str | None = None
    is_the_job: bool = False
    """The worker ends once the state has moved, and fails if it can't be moved."""


@dataclass(frozen=True)
class Options:
    """Holds a worker's settings. `bootstrap/workers.py` makes them from the user's."""

    beginning: Beginning
    until_end: bool
    instance: str | None
    """A name that stays with this worker through restarts, such as its pod's."""
    registry: Registry
    stored_actions: list[str]
    waits: Waits
    warm_up: int | None
    """How far back a backfill reads, if not as far as the durations add up to. 0 turns warm-up off."""
    in_faust: bool = False
    stops_on_input_change: bool = False
    """Whether a gap in the input, or a change of its partitions, waits for an operator."""
    notify: str | None = None
    """The sink for the app's own troubles."""
    heartbeat: str | None = field(default=None, repr=False)
    """The address of a dead man's switch."""
    rescaling: RescalingOptions = RescalingOptions()
    has_run: bool = False
    """Whether the worker has only started over. It then brings back no plan that was replaced, and it goes on
    without topics that have been deleted, since their names can't be mistakes.
    """

"""Tracks how much of a partition's input has had all its effects delivered, which --until-end waits for."""

from tocsin.delivery.outbox.cursors import Milestone, OutboxCursors

_MOST_HOPS = 2
"""A stored rule's update may move an effect to a route, which passes it on once more."""


class DeliveryProgress:
    """Waits for one milestone at a time, so that a steady flow of effects can't hide the progress."""

    offsets: dict[str, int] | None = None
    """For each input, the offset up to which all effects are settled. For the shuffle, it is a wall time."""
    _milestone: tuple[dict[str, int], Milestone, int] | None = None

    def reset(self) -> None:
        self.offsets = self._milestone = None

    def note(self, read: dict[str, int], outbox: OutboxCursors) -> None:
        """Takes the offsets that have been read. Each checkpoint calls it."""
        now = read, outbox.milestone(), 0
        for offsets, emitted, hops in (self._milestone or now, now):
            if not outbox.has_reached(emitted):
                self._milestone = offsets, emitted, hops
                return
            if outbox.has_forwarded and hops < _MOST_HOPS and not outbox.has_reached(now[1]):
                self._milestone = offsets, now[1], hops + 1  # That has the effects which were passed on.
                return
            self.offsets, self._milestone = offsets, None

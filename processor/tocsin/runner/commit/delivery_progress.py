"""Tracks how much of a partition's input has had all its effects delivered, which --until-end waits for."""

from tocsin.delivery.outbox.cursors import Milestone, OutboxCursors


class DeliveryProgress:
    """Waits for one milestone at a time, so that a steady flow of effects can't hide the progress."""

    offsets: dict[str, int] | None = None
    """For each input, the offset up to which all effects are settled. For the shuffle, it is a wall time."""
    _milestone: tuple[dict[str, int], Milestone] | None = None

    def reset(self) -> None:
        self.offsets = self._milestone = None

    def note(self, read: dict[str, int], outbox: OutboxCursors) -> None:
        """Takes the offsets that have been read. Each checkpoint calls it."""
        now = read, outbox.milestone()
        for offsets, emitted in (self._milestone or now, now):
            if not outbox.has_reached(emitted):
                self._milestone = offsets, emitted
                return
            self.offsets, self._milestone = offsets, None

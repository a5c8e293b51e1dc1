"""The driver runs engines over recorded input. Backtests, `verify`, embedded runs and rule tests all use it."""

import time
from collections.abc import Iterator, Sequence

from tocsin.engine.shuffle.batches import decode_shuffle_batch, encode_shuffle_batch
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.replay.coordinator import Coordinator, Phase, RemoteBatch, TurnRequest, TurnResult, Watermarks
from tocsin.replay.inputs.base import Input
from tocsin.replay.partition import Partition, sent_by

_BETWEEN_CHECKS = 256
"""While no input is paused, back-pressure is checked again after this many records."""


class Driver:
    """A driver runs some or all of a replay's partitions. Several can run side by side under one `Coordinator`."""

    def __init__(
        self, partitions: Sequence[Partition], seconds: float = 0.0, records: int = 0, idle_until: int = NO_WATERMARK
    ) -> None:
        """A turn reads once, and goes on until `seconds` have passed and it has fed `records`, if those are buffered.

        The watermarks of sources that have ended advance to at least `idle_until`.
        """
        self.partitions = {partition.number: partition for partition in partitions}
        self._seconds, self._records = seconds, records
        self._furthest = [{s.name: idle_until for s in engine.plan.sources} for engine in partitions[0].engines]
        self._paused: dict[int, set[Input]] = {number: set() for number in self.partitions}
        self._unchecked = dict.fromkeys(self.partitions, 0)

    def run(self, closes: bool = True) -> Iterator[None]:
        """Runs a whole replay, and yields after each turn so that the caller can take the outputs.

        This driver must have all the partitions. `closes` is as for `Coordinator`.
        """
        engines = next(iter(self.partitions.values())).engines
        coordinator = Coordinator([engine.plan for engine in engines], closes=closes)
        requests = coordinator.next_round()
        while requests:
            requests = coordinator.next_round([self.turn(requests[0])])
            yield

    def turn(self, request: TurnRequest) -> TurnResult:
        """Does this driver's share of one round. It may block while an input fetches."""
        partitions, phase = self.partitions.values(), request.phase
        for plan_index, receiver, batch in request.remote:
            self.partitions[receiver].receive(plan_index, decode_shuffle_batch(batch))
        moved = bool(request.remote) and self._merge()
        if phase is Phase.READ or phase is Phase.READ_ANYWAY:
            moved |= self._read(anyway=phase is Phase.READ_ANYWAY)
            if request.watermarks or any(partition.has_ended_sources for partition in partitions):
                self._follow(request.watermarks)
        elif phase is not Phase.FORWARD:
            for partition in partitions:
                for engine in partition.engines:
                    if phase is Phase.CLOSE:
                        engine.close()
                    else:
                        engine.finish()
        remote: list[RemoteBatch] = []
        moved |= self._exchange(remote)
        return TurnResult(moved, any(partition.unread for partition in partitions), remote, self._furthest)

    def _read(self, anyway: bool) -> bool:
        """Reads for one turn, always from the unpaused input that is furthest behind. Returns whether anything moved.

        Of inputs with equal watermarks, the earlier in the list goes first. `anyway` lifts back-pressure for one read.
        """
        deadline, moved, records = time.monotonic() + self._seconds, False, 0
        for number, partition in self.partitions.items():
            moved |= partition.catch_up()
            if anyway:
                self._paused[number] = set()
            elif self._paused[number]:
                self._paused[number] = partition.held_back()
        while free := self._free():
            (_, place, partition, input), *others = free
            if not input.ready:
                # To wait for this one while another's records pile up would have those fetched twice.
                _, _, partition, input = next((other for other in others if other[3].overflowing), free[0])
                others = []
            if input.ready:
                until = others[0][0] - (others[0][1] < place) if others else None
                count = input.feed(partition.engines, until)
                self._unchecked[partition.number] += count
                records += count
            elif moved and time.monotonic() >= deadline:
                break  # A fetch may block, and what has fired must not wait for it.
            else:
                input.fetch()
            partition.catch_up()
            if anyway or self._paused[partition.number] or self._unchecked[partition.number] >= _BETWEEN_CHECKS:
                self._paused[partition.number], self._unchecked[partition.number] = partition.held_back(), 0
            if records >= self._records and time.monotonic() >= deadline:
                return True
            moved = True
        return moved

    def _free(self) -> list[tuple[int, int, Partition, Input]]:
        """Returns the inputs that may be read, sorted by their watermark and then by their place in the list."""
        free: list[tuple[int, int, Partition, Input]] = []
        for number, partition in self.partitions.items():
            for input in partition.inputs:
                if input.readable and input not in self._paused[number]:
                    free.append((input.watermark, len(free), partition, input))
        return sorted(free)

    def _follow(self, others: Sequence[Watermarks]) -> None:
        """Finds each source's largest watermark in any partition, and has the ended sources follow it."""
        for plan_index, furthest in enumerate(self._furthest):
            for source, watermark in furthest.items():
                for watermarks in others:
                    watermark = max(watermark, watermarks[plan_index][source])
                for partition in self.partitions.values():
                    watermark = max(watermark, partition.watermark(plan_index, source))
                furthest[source] = watermark
        for partition in self.partitions.values():
            partition.follow(self._furthest)

    def _exchange(self, remote: list[RemoteBatch]) -> bool:
        """Passes shuffle batches among this driver's partitions, and appends those for other drivers to `remote`."""
        moved, partitions = False, self.partitions.values()
        for _ in range(max(partition.shuffles for partition in partitions)):
            for plan_index, receiver, batch in sent_by(partitions):
                if receiver in self.partitions:
                    self.partitions[receiver].receive(plan_index, batch)
                else:
                    remote.append(RemoteBatch(plan_index, receiver, encode_shuffle_batch(batch)))
            moved |= self._merge()
            if remote:
                break  # The rest depends on other drivers.
        return moved

    def _merge(self) -> bool:
        return sum(partition.merge() for partition in self.partitions.values()) > 0

"""Carries the parcels between engines that are all in one process."""

from collections.abc import Collection, Sequence
from itertools import count

from tocsin.engine.engine import Engine
from tocsin.engine.parcels import Parcel, SenderStatus
from tocsin.engine.records import END_OF_TIME


class LocalShuffle:
    def __init__(self, engines: Sequence[Engine]) -> None:
        """One for each partition, in order."""
        self.engines = engines
        self._offsets = count()
        self._round = 0

    def exchange(self, ended: Sequence[Collection[str]] = ()) -> None:
        """Until all has arrived that can. `ended` are each partition's sources that need not be waited for."""
        # A sender counts as left out a round after it says so, and each shuffle on the way takes as long again.
        for _ in range(len(self.engines[0].shuffle.merges) * (2 if any(ended) else 1)):
            self._round += 1
            for partition, engine in enumerate(self.engines):
                resting = {source: SenderStatus(self._round, True) for source in (ended[partition] if ended else ())}
                if resting:
                    engine.shuffle.flush_ended(self._round, resting, self._last_clocks(ended))
                for receiver, parcel in engine.shuffle.send(self._round, resting):
                    self.carry(receiver, parcel, next(self._offsets))
            for engine in self.engines:
                engine.shuffle.merge()

    def _last_clocks(self, ended: Sequence[Collection[str]]) -> list[int]:
        """For each flow, how far any partition's may yet come."""
        first = self.engines[0]
        if any(
            source.name not in names and first.reads(source.name) for names in ended for source in first.plan.sources
        ):
            return [END_OF_TIME] * len(first.spaces)
        return [max(engine.spaces[n].clock for engine in self.engines) for n in range(len(first.spaces))]

    def carry(self, receiver: int, parcel: Parcel, offset: int) -> None:
        self.engines[receiver].shuffle.receive(parcel, offset)

    def finish(self) -> None:
        """The input is over for good."""
        self.exchange([[source.name for source in engine.plan.sources] for engine in self.engines])
        for engine in self.engines:
            engine.close()
        self.exchange()
        for engine in self.engines:
            engine.finish()

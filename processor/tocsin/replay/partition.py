"""A partition of a replay has its inputs, and an engine for each plan that is tried on them."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from tocsin.engine.engine import Engine
from tocsin.engine.outputs import Outputs
from tocsin.engine.shuffle.batches import ShuffleBatch, addressed
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.replay.back_pressure import held_back
from tocsin.replay.ended_sources import EndedSources
from tocsin.replay.inputs.base import Input


class Partition:
    """A driver runs a partition through these methods.

    The engines' plans must declare the same sources. A source that none of the inputs feeds is empty.
    """

    def __init__(self, engines: Sequence[Engine], inputs: Sequence[Input], first_batch: int = 0) -> None:
        """Engines that have received shuffle batches already need `first_batch`, an offset past all of those."""
        self.engines, self.inputs = engines, inputs
        self.number = engines[0].partition
        self._ended = [EndedSources(engine) for engine in engines]
        self._unended = [source.name for source in engines[0].plan.sources]
        self._next_batch = first_batch

    @property
    def unread(self) -> bool:
        """Tells whether any input is left to read."""
        return bool(self._unended)

    @property
    def has_ended_sources(self) -> bool:
        return len(self._unended) < len(self.engines[0].plan.sources)

    @property
    def shuffles(self) -> int:
        """Returns the most shuffles that a row can pass through."""
        return max(len(engine.shuffle.merges) for engine in self.engines)

    def watermark(self, plan_index: int, source: str) -> int:
        watermark = self.engines[plan_index].watermark(source)
        return NO_WATERMARK if watermark is None else watermark

    def held_back(self) -> set[Input]:
        sources = {input: input.sources for input in self.inputs}
        return held_back(self.engines, sources, lambda: [input for input in self.inputs if input.readable])

    def catch_up(self) -> bool:
        """Does what is due now that the inputs have come this far. Returns whether anything was."""
        going = [source for input in self.inputs if not input.ended for source in input.sources]
        if len(going) == len(self._unended):
            return False
        for source in (source for source in self._unended if source not in going):
            for ended in self._ended:
                ended.add(source)
        self._unended = going
        return True

    def follow(self, furthest: Sequence[Mapping[str, int]]) -> None:
        """Advances the sources that have ended. `furthest` has, for each plan, each source's largest watermark."""
        for ended, watermarks in zip(self._ended, furthest, strict=True):
            ended.follow(watermarks)

    def send(self) -> Iterator[tuple[int, int, ShuffleBatch]]:
        """Yields each shuffle batch with its plan's index and its receiver. In a replay, no sender is ever idle."""
        for plan_index, engine in enumerate(self.engines):
            for receiver, batch in engine.shuffle.send(0, {}):
                yield plan_index, receiver, batch

    def receive(self, plan_index: int, batch: ShuffleBatch) -> None:
        self.engines[plan_index].shuffle.receive(batch, self._next_batch)
        self._next_batch += 1

    def merge(self) -> bool:
        """Runs the shuffled rows that the merges can release. Returns whether there were any."""
        rows = 0
        for engine in self.engines:
            rows += engine.shuffle.merge()
            while engine.pass_table_changes():
                rows += engine.shuffle.merge()
        return rows > 0

    def take_outputs(self) -> list[Outputs]:
        """Returns each plan's outputs since the last call."""
        return [engine.outputs.take() for engine in self.engines]


def sent_by(partitions: Collection[Partition]) -> Iterator[tuple[int, int, ShuffleBatch]]:
    """Yields what the partitions send, as `Partition.send` does, with the sender reports joined for each receiver."""
    sent = [each for partition in partitions for each in partition.send()]
    for plan_index, engine in enumerate(next(iter(partitions)).engines):
        own = [(receiver, batch) for its_plan, receiver, batch in sent if its_plan == plan_index]
        yield from ((plan_index, *each) for each in addressed(own, engine.shuffle.partitions))

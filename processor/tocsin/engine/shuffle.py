"""The ways between an engine's flows: straight on within the partition, or through the shuffle."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from tocsin.compiler.runtime import Key
from tocsin.engine.intake import Batch
from tocsin.engine.merge import Merge, Progress
from tocsin.engine.parcels import MOST_AHEAD, Parcel, Post, SenderStatus
from tocsin.engine.periods import OpenPeriods
from tocsin.engine.records import NO_CLOCK
from tocsin.engine.space import KeySpace
from tocsin.language.plan import Plan
from tocsin.language.relations import Inlet
from tocsin.language.streams import Stream


class Shuffle:
    def __init__(self, plan: Plan, spaces: list[KeySpace], partition: int, partitions: int) -> None:
        """`spaces` come after those that feed them."""
        self.spaces = spaces
        self.merges = {s.name: Merge(plan, s.flow, partitions) for s in spaces if s.flow.shuffled}
        self.posts = {
            (space.name, root.name): Post(space.name, root, plan.carried(root), partition, partitions)
            for space in spaces
            for root in (space.flow.roots if space.flow.shuffled else ())
        }
        self._origins = {
            root: plan.origins(plan.feeder_of(root)) if isinstance(root, Inlet) else [root.name]
            for root in (*plan.sources, *plan.inlets.values())
        }
        self._saved: dict[str, Any] = {}

    @property
    def progress(self) -> dict[str, Progress]:
        return {name: merge.progress for name, merge in self.merges.items()}

    @property
    def waiting(self) -> int:
        """How many rows are yet to be sent."""
        return sum(post.waiting for post in self.posts.values())

    @property
    def sends_on(self) -> bool:
        """Whether some of those came out of a merge themselves."""
        return any(post.waiting and self._origins[post.root][0] in self.merges for post in self.posts.values())

    def relay(self, source: str, batch: Batch) -> None:
        """A source that is computed together with others goes to the partition of its key, wherever it was."""
        for post in self.posts_to(source):
            clocks = list(accumulate(batch.marks, max, initial=post.clock))[1:]
            post.add(list(zip(clocks, batch.times, batch.keys, *batch.columns, strict=True)), clocks[-1])

    def relay_tombstone(self, source: str, key: Key) -> None:
        for post in self.posts_to(source):
            post.add([(post.clock, None, key, *[None] * len(post.root.columns))], post.clock)

    def posts_to(self, root: str) -> list[Post]:
        return [post for (_, name), post in self.posts.items() if name == root]

    def pass_on(self, space: KeySpace) -> None:
        """After the space has run."""
        for sender in space.state.senders:
            rows, name = sender.take(), sender.inlet.name
            clock = NO_CLOCK if space.clock == NO_CLOCK else sender.clock(space.clock)
            clock = max(clock, rows[-1][0]) if rows else clock  # See `flush_ended`.
            for post in self.posts_to(name):
                post.add(rows, clock)
            for reader in self.spaces:
                if not reader.flow.shuffled and reader.flow.roots[0].name == name:
                    reader.feed_rows(rows)
                    reader.move_to(clock)
                    self.pass_on(reader)

    def begin_epoch(self, origin: str, epoch: int) -> None:
        if merge := self.merges.get(origin):
            merge.epoch = epoch
        for post in self.posts.values():
            if origin in self._origins[post.root]:
                post.begin_epoch(epoch)

    def flush_ended(self, now: int, ended: Mapping[str, SenderStatus], clocks: Sequence[int]) -> None:
        """Flushes the groups that only those sources feed, up to a clock for each space.

        Nobody waits for a source that has ended, so these would be late if they were left for the very end.
        """
        for space, clock in zip(self.spaces, clocks, strict=True):
            for sender in space.state.senders if clock > space.clock else ():
                if isinstance(sender, OpenPeriods) and self._status_of(sender.inlet, now, ended).resting:
                    sender.flush(clock)
                    self.pass_on(space)

    def send(
        self, now: int, sources: Mapping[str, SenderStatus], more_may_come: bool = False
    ) -> Iterator[tuple[int, Parcel]]:
        """A source that isn't among `sources` is busy."""
        for post in self.posts.values():
            status = self._status_of(post.root, now, sources)
            if more_may_come and status.resting and self._has_open_periods(post.root):
                status = status._replace(resting=False, holding=True)
            yield from post.take(status)

    def receive(self, parcel: Parcel, offset: int) -> None:
        if merge := self.merges.get(parcel.flow):
            merge.receive(parcel, offset)

    def merge(self, script: Mapping[str, Progress] | None = None) -> int:
        """Runs the rows whose turn has come, and gives their number."""
        count = 0
        for space in self.spaces:
            if merge := self.merges.get(space.name):
                rows = merge.release(None if script is None else script.get(space.name, merge.progress))
                count += len(rows)
                space.feed_rows(rows)
                space.move_to(merge.clock)
                self.pass_on(space)
        return count

    def far_ahead(self, source: str) -> bool:
        """Whether the source should pause, so that what waits for a slower one is bounded.

        Every receiver sees the same senders' clocks, so our own tells how far all have come.
        """
        ahead = False
        for space in (space for space in self.spaces if space.flow.shuffled):
            reached = self.merges[space.name].clock + max(root.holdback for root in space.flow.roots)
            for root in space.flow.roots:
                rows = self.posts[space.name, root.name].ahead_of(reached)
                ahead |= rows > MOST_AHEAD and source in self._origins[root] and not self.merges[space.name].is_held_up
        return ahead

    def save(self, space: KeySpace) -> None:
        if merge := self.merges.get(space.name):
            self.far_ahead("")  # Forgets the lots that have been taken.
            posts = {root.name: self.posts[space.name, root.name] for root in space.flow.roots}
            saved = [merge.save(), {name: (post.clock, list(post.sent)) for name, post in posts.items()}]
            if saved != self._saved.get(space.name):
                self._saved[space.name] = saved
                space.table.writer.shuffle(saved)

    def load(self, space: KeySpace, saved: Sequence[Any] | None) -> None:
        if saved and (merge := self.merges.get(space.name)):
            merge.load(saved[0])
            for name, (clock, sent) in saved[1].items():
                if post := self.posts.get((space.name, name)):
                    post.clock = clock
                    post.sent += map(tuple, sent)

    def _has_open_periods(self, root: Stream) -> bool:
        """On the way to the root, within this partition."""
        for space in self.spaces:
            for sender in (sender for sender in space.state.senders if sender.inlet is root):
                if isinstance(sender, OpenPeriods) and any(sender.values):
                    return True
                return not space.flow.shuffled and self._has_open_periods(space.flow.roots[0])
        return False

    def _status_of(self, root: Stream, now: int, sources: Mapping[str, SenderStatus]) -> SenderStatus:
        names = self._origins[root]
        if merge := self.merges.get(names[0]):
            return merge.status(now)
        ats, resting, drained, _ = zip(*(sources.get(name, SenderStatus(now)) for name in names), strict=True)
        return SenderStatus(min(ats) if all(resting) else now, all(resting), min(drained))

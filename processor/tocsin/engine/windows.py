"""Sliding windows of any width and aggregate."""

from array import array
from functools import reduce
from itertools import accumulate
from typing import Any, cast

from tocsin.engine.log import Log, WriteChunk
from tocsin.engine.records import Chunks
from tocsin.plugin import Fold, Tally


class FoldWindow(Log):
    """A two-stack fold: constant time a record, and nothing is ever subtracted.

    The entries before `split` are folded from the right, keeping every step, so dropping the oldest
    is free. Those from `split` on are folded into `back` as they come. Where the split lies decides
    how floats round, so it is saved; the folds are not, since they follow from it.
    """

    __slots__ = ("back", "fold", "front", "split")

    def __init__(self, fold: Fold) -> None:
        super().__init__()
        self.fold = fold
        self.split = 0
        self.front: list[Any] = []
        self.back: Any = None

    def push(self, stamp: int, value: Any, horizon: int) -> Any:
        """Adds the value, drops what is stamped `horizon` or less, and gives the aggregate."""
        fold, stamps, head, split = self.fold, self.stamps, self.head, self.split
        size = len(stamps)
        if value is not None or fold.looks_back:
            stamps.append(stamp)
            self.items.append(value)
            if fold.lift:
                value = fold.lift(value)
            self.back = fold.combine(self.back, value) if size > split else value
            size += 1
        while head < size and stamps[head] <= horizon:
            head += 1
        self.head = head
        if head > split:
            self.compact()
            size = split = self.split = size - head
            head = 0
            self._fold_front()
        if head == split:
            if head == size:
                return fold.empty
            total = self.back
        else:
            total = self.front[split - head - 1]
            if size > split:
                total = fold.combine(total, self.back)
        return fold.finish(total, size - head) if fold.finish else total

    def save(self, write: WriteChunk) -> list[Any]:
        return [*super().save(write), self.base + self.split]

    def load(self, saved: list[Any], chunks: Chunks) -> None:
        super().load(saved, chunks)
        self.split = saved[3] - self.base
        self._fold_front()
        if self.split < len(self.items):
            self.back = reduce(self.fold.combine, self._lifted(self.items[self.split :]))

    def _fold_front(self) -> None:
        combine = self.fold.combine
        newest_first = reversed(self._lifted(self.items[: self.split]))
        self.front = list(accumulate(newest_first, lambda newer, older: combine(older, newer)))

    def _lifted(self, values: list[Any]) -> list[Any]:
        return list(map(self.fold.lift, values)) if self.fold.lift else values


class SumWindow(FoldWindow):
    """The same fold for sums of floats, in arrays: an object for each entry would cost a cache miss for each."""

    __slots__ = ()

    def __init__(self, fold: Fold) -> None:
        super().__init__(fold)
        self.stamps, self.items, self.back = cast(Any, array("q")), cast(Any, array("d")), -0.0

    def push(self, stamp: int, value: Any, horizon: int) -> Any:
        stamps, head, split = self.stamps, self.head, self.split
        if value is not None:
            stamps.append(stamp)
            self.items.append(value)
            self.back += value
        size = len(stamps)
        while head < size and stamps[head] <= horizon:
            head += 1
        self.head = head
        if head > split:
            self.compact()
            size = split = self.split = size - head
            head, self.back = 0, -0.0
            self._fold_front()
        if head == size:
            return self.fold.empty
        total = self.back if head == split else self.front[split - head - 1] + self.back
        return finish(total, size - head) if (finish := self.fold.finish) else total

    def _fold_front(self) -> None:
        self.front = cast(Any, array("d", accumulate(reversed(self.items[: self.split]))))

    def _part(self, start: int) -> tuple[Any, Any]:
        return bytes(self.stamps[start:]), bytes(self.items[start:])

    def _extend(self, stamps: Any, items: Any) -> None:
        super()._extend(array("q", stamps), array("d", items))


class TallyWindow(Log):
    __slots__ = ("bag",)

    def __init__(self, tally: Tally) -> None:
        super().__init__()
        self.bag = tally.new_bag()

    def push(self, stamp: int, value: Any, horizon: int) -> Any:
        stamps = self.stamps
        if value is not None:
            stamps.append(stamp)
            self.items.append(value)
            self.bag.add(value)
        while self.head < len(stamps) and stamps[self.head] <= horizon:
            self.bag.remove(self.items[self.head])
            self.head += 1
        if self.head * 2 > len(stamps):
            self.compact()
        return self.bag.result()

    def load(self, saved: list[Any], chunks: Chunks) -> None:
        super().load(saved, chunks)
        for value in self.items:
            self.bag.add(value)

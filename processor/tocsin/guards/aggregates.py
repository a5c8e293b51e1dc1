"""This module guards an aggregate. One that fails on a value goes on as if that value had been NULL."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any

from tocsin.guards.failures import FAILED, GuardedFold, GuardedSketch, GuardedTally, report
from tocsin.guards.guard import Guard, WrongValue, result_of
from tocsin.plugin import Aggregate, Fold, Operands, Over, Sketch, Tally, without_numpy
from tocsin.schemas.msgpack import pack_any, unpack

_VALUES_BETWEEN_COPIES = 256


def guarded_aggregate(aggregate: Aggregate, guard: Guard) -> Aggregate:
    def bind(operands: Operands) -> Fold | Tally | Sketch:
        given = tuple if operands.others else _itself  # A tuple of values is a list after a restore.
        match bound := aggregate.bind(operands):
            case Fold():
                return _fold(bound, guard, is_saved=operands.over is Over.PERIOD)
            case Tally():
                return GuardedTally(bound.type, partial(_Bag, bound, guard, given), bound.length)
            case Sketch():
                return GuardedSketch(bound.type, partial(_Summariser, bound, guard, given), bound.length)
        raise WrongValue(bound, "a Fold, a Tally or a Sketch")

    return replace(aggregate, bind=lambda operands: guard.bound(bind, operands))


def _itself(value: Any) -> Any:
    return value


def _fold(fold: Fold, guard: Guard, is_saved: bool) -> GuardedFold:
    def partial_results(code: Callable[..., Any], instead: Any = FAILED) -> Any:
        return guard.contained((lambda *given: _savable(code(*given))) if is_saved else code, instead)

    def result(total: Any, count: int) -> Any:
        return result_of(fold.finish(total, count) if fold.finish else total, fold.type)

    def combine_a_copy(older: Any, newer: Any) -> Any:
        """Protects a tumbling window's only partial result from code that fails halfway through changing it."""
        return fold.combine(_plain(older) if isinstance(older, list | tuple | dict) else older, newer)

    combine, finish = partial_results(combine_a_copy if is_saved else fold.combine), guard.contained(result, None)
    parts: dict[str, Any] = {field.name: getattr(fold, field.name) for field in fields(Fold)}
    parts |= {
        "lift": partial_results(fold.lift or _itself),
        "combine": lambda older, newer: FAILED if older is FAILED or newer is FAILED else combine(older, newer),
        "finish": lambda total, count: None if total is FAILED else finish(total, count),
        "baseline": fold.baseline and partial_results(fold.baseline, None),
        "compiled": False,
        "picks": None,
        "empty": result_of(fold.empty, fold.type),
        "zero": result_of(fold.zero, fold.type),
    }
    return GuardedFold(**parts)


def _savable(value: Any) -> Any:
    """Returns the value if a checkpoint can hold it. Otherwise it raises now, while the record is still known."""
    try:
        pack_any(value)
    except TypeError:
        pack_any(value := _plain(value))
    return value


def _plain(value: Any) -> Any:
    """Returns a deep copy that has no NumPy values."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", list if isinstance(value, list) else tuple)(map(_plain, value))
    return without_numpy(value)


class _Holder(ABC):
    """A holder stands in for a plugin's bag or summariser. If that raises it may be half-changed, so it is rebuilt."""

    __slots__ = ("_given", "_guard", "_inner", "_length", "_type")

    def __init__(self, aggregate: Tally | Sketch, guard: Guard, given: Callable[[Any], Any]) -> None:
        """`given` returns a value in the form in which the plugin is given it."""
        self._type, self._length, self._guard, self._given = aggregate.type, aggregate.length, guard, given
        self._inner: Any = None

    def result(self) -> Any:
        result = self._use(lambda inner: result_of(inner.result(), self._type, self._length))
        if result is not FAILED:
            return result
        return None if self._length is None else [None] * self._length

    @abstractmethod
    def _made_again(self) -> Any: ...

    def _use(self, step: Callable[[Any], Any]) -> Any:
        try:
            if self._inner is None:
                self._inner = self._made_again()
            return step(self._inner)
        except BaseException as error:
            self._inner = None
            report(self._guard.failure(error))
            return FAILED


class _Bag(_Holder):
    __slots__ = ("_new_bag", "_values")

    def __init__(self, tally: Tally, guard: Guard, given: Callable[[Any], Any]) -> None:
        super().__init__(tally, guard, given)
        self._new_bag = tally.new_bag
        self._values = Counter[Any]()

    def add(self, value: Any) -> Any:
        """Adds a value, or returns FAILED if it is left out."""
        if self._use(lambda bag: bag.add(self._given(value))) is FAILED:
            return FAILED
        self._values[_hashable(value)] += 1
        return None

    def remove(self, value: Any) -> None:
        if (name := _hashable(value)) in self._values:
            self._use(lambda bag: bag.remove(self._given(value)))
            self._values[name] -= 1
            if not self._values[name]:
                del self._values[name]

    def _made_again(self) -> Any:
        bag = self._new_bag()
        for value in self._values.elements():
            bag.add(value)
        return bag


class _Summariser(_Holder):
    """This holder rebuilds its summariser from the last saved copy and the values since.

    While the summariser can't be copied, those values are saved beside the last copy, so that a commit never changes a
    result.
    """

    __slots__ = ("_copy", "_load", "_since")

    def __init__(self, sketch: Sketch, guard: Guard, given: Callable[[Any], Any], saved: Any) -> None:
        super().__init__(sketch, guard, given)
        self._load = sketch.load
        has_values = isinstance(saved, dict) and saved.keys() == {"last copy", "values since"}
        self._copy = pack_any(saved["last copy"] if has_values else saved)
        self._since: list[Any] = list(saved["values since"]) if has_values else []

    def add(self, value: Any) -> Any:
        """Adds a value, or returns FAILED if it is left out."""
        if self._use(lambda inner: inner.add(self._given(value))) is FAILED:
            return FAILED
        self._since.append(value)
        if not len(self._since) % _VALUES_BETWEEN_COPIES:
            self._use(self._make_copy)
        return None

    def save(self) -> Any:
        if self._since:
            self._use(self._make_copy)
        copy = unpack(self._copy)
        return {"last copy": copy, "values since": list(self._since)} if self._since else copy

    def _make_copy(self, inner: Any) -> None:
        copy = pack_any(_savable(inner.save()))
        self._load(unpack(copy))  # A copy is of no use unless it can be loaded.
        self._copy, self._since = copy, []

    def _made_again(self) -> Any:
        inner = self._load(unpack(self._copy))
        for value in self._since:
            inner.add(self._given(value))
        return inner


def _hashable(value: Any) -> Any:
    """Returns the value in a hashable form. A RATIONAL is a list after a restore."""
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value

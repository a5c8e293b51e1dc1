"""These are the windows of a `Tally`, whose bag is told of each value that comes and goes."""

from tocsin.engine.expressions.arithmetic import take_result
from tocsin.engine.expressions.planner import Expressions, kind_of_value
from tocsin.engine.program.basics import invoke, packed
from tocsin.engine.program.steps import python_step
from tocsin.engine.program.values import BARE, OBJECT, WHOLE, Register, assign, boxed, kind_of, made
from tocsin.engine.state.key_index import Cursor, Part
from tocsin.engine.state.layout import Layout, StateField
from tocsin.engine.state.logs import LOG_WIDTH, Log, drop_before, entry
from tocsin.engine.windows.logged import LoggedWindow, Sliding, first_after, is_filling, put_in_order, stamp_and_horizon
from tocsin.engine.windows.window_input import WindowInput
from tocsin.guards.failures import FAILED
from tocsin.kernels import Ints, Many, Object, Struct
from tocsin.kernels.cpython import Py_DecRef, PyErr_Occurred, PyObject_GetAttr, PyTuple_New
from tocsin.kernels.primitives import view
from tocsin.language.model.expressions import Window
from tocsin.plugin import Tally

_BAG = LOG_WIDTH + 1


class _Tallying(Struct):
    sliding: Sliding
    new_bag: Object
    failed: Object
    no_results: Ints
    add: Object
    remove: Object
    result: Object
    """`add`, `remove` and `result` are the names of a bag's methods."""


class TallyWindow(LoggedWindow):
    """This column keeps a window's values. The bag is not saved, and is filled again after a restore."""

    def __init__(self, window: Window, tally: Tally) -> None:
        self._tally, kind = tally, kind_of_value(window.operands[0])
        items = [StateField("value", BARE if kind == WHOLE else kind)]
        super().__init__(window, items, [], Part(shape=Layout([StateField("bag", OBJECT)])))

    def add_step(self, expressions: Expressions, given: WindowInput) -> Register:
        tallying = _Tallying(sliding=self.sliding(given.too_old), new_bag=self._tally.new_bag, failed=FAILED)
        tallying.no_results = expressions.no_results
        tallying.add, tallying.remove, tallying.result = "add", "remove", "result"
        kind = kind_of(self.window.type)
        return expressions.program.result(kind, _slide, given.cursor, tallying, given.taken, given.time, given.now)


@python_step
def _slide(
    cursor: Cursor, window: _Tallying, taken: Many[Register], time: Register, now: Register, result: Register
) -> None:
    sliding, words = window.sliding, cursor.record + window.sliding.offset
    log, entries = view(Log, words), sliding.entries
    stamp, horizon = stamp_and_horizon(sliding, words, len(taken), time.word, now.word)
    if not words[_BAG]:
        words[_BAG] = invoke(window.new_bag, made(PyTuple_New(0)))
        for position in range(log.first, log.end):
            _tell(window, words, window.add, entry(log, entries, position)[1])
    is_taken = True
    if len(taken) and not taken[0].null and stamp > horizon:
        is_taken = _tell(window, words, window.add, taken[0].word)
        if is_taken:
            put_in_order(log, entries, stamp, time.word, taken[0])
    first = first_after(log, entries, horizon)
    for position in range(log.first, first):
        _tell(window, words, window.remove, entry(log, entries, position)[1])
    drop_before(log, entries, first)
    if is_taken and not is_filling(sliding, words):
        take_result(_call_method(words[_BAG], window.result, made(PyTuple_New(0))), window.no_results, result)
    else:
        assign(result, 0, True)


def _tell(window: _Tallying, words: Ints, method: Object, word: int) -> bool:
    """Calls the bag's method with a value. Returns False if a plugin has failed on that."""
    answer = _call_method(words[_BAG], method, packed((boxed(word, False, window.sliding.entries.kinds[1]),)))
    Py_DecRef(answer)
    return bool(answer != window.failed)


def _call_method(bag: Object, name: Object, arguments: Object) -> Object:
    method = 0 if PyErr_Occurred() else PyObject_GetAttr(bag, name)
    answer = invoke(method, arguments)
    Py_DecRef(method)
    return answer

"""Chains index a key's attempts, so that a record meets only those that it can concern, however many there are.

An attempt has a *node* for each step that applies to it. A hash table chains the nodes by their step, and by the values
that its condition tests for equality. Neighbours in a chain whose attempts look alike to the condition form a *run*,
and one test rules out the whole run. One heap orders the attempts by their first times. Another has those that wait out
a last NOT, the oldest first.

Nothing is removed when an attempt moves on or ends: its nodes are passed over, and unlinked then. The chains follow
from the log, and are built again when they are full or missing.
"""

from tocsin.engine.program.values import OBJECT, Register, read
from tocsin.engine.sequences.attempts import (
    TIME_AT,
    Matcher,
    Test,
    chain_log_of,
    entry_at,
    log_of,
    record_of,
    taken_by,
)
from tocsin.engine.state.logs import make_room, start_over
from tocsin.kernels import Ints, Many, Object, Struct, kernel
from tocsin.kernels.primitives import CInt, clear_bytes, external, view

_SIZE, _NODES, _HEADER = 0, 1, 2
"""The header has the most nodes that fit, and how many there are. Then come the buckets, the heaps and the nodes."""
BY_AGE, WAITING = 0, 1
"""These are the heaps. Only a sequence that ends with a NOT has the second."""
_EQUAL = 2
_MIXER = 0x2545F4914F6CDD1D


@external
def PyObject_Hash(value: Object) -> int: ...  # type: ignore[empty-body]
@external
def PyObject_RichCompareBool(a: Object, b: Object, test: int) -> CInt: ...  # type: ignore[empty-body]


class Node(Struct):
    next: int
    """This is the number of the next node in the chain. Numbers begin at 1, and 0 ends a chain."""
    skip: int
    """This is the number of the first node after this one's run."""
    attempt: int
    test: int
    hash: int


NEXT, SKIP = 0, 1
_NODE_WIDTH = len(Node.layout)


def node_at(matcher: Matcher, number: int) -> Node:
    words = chain_log_of(matcher).data
    return view(Node, words + _start_of_nodes(matcher, words[_SIZE]) + (number - 1) * _NODE_WIDTH)


def _start_of_nodes(matcher: Matcher, size: int) -> int:
    return _HEADER + size + (1 + matcher.waits) * (2 * size + 1)


def bucket(matcher: Matcher, hash: int) -> Ints:
    words = chain_log_of(matcher).data
    return words + _HEADER + ((hash >> 32 & 0xFFFFFFF) * words[_SIZE] >> 28)


def heap_of(matcher: Matcher, which: int) -> Ints:
    """Returns a heap, whose first word counts its items. An item is a time and an attempt, which may have ended."""
    words = chain_log_of(matcher).data
    return words + _HEADER + words[_SIZE] + which * (2 * words[_SIZE] + 1)


def first_live(matcher: Matcher, link: Ints) -> int:
    """Unlinks the nodes at `link` that no longer apply, and returns the number of the first that does."""
    while link[0]:
        node = node_at(matcher, link[0])
        if 0 < taken_by(matcher, node.attempt) < matcher.tests[node.test].high:
            break
        link[0] = node.next
    return int(link[0])


def hash_of_values(test: Test, values: Many[Register]) -> int:
    hash = _mixed(0, test.number + 1, 0, 0)
    for n in range(len(values)):
        hash = _mixed(hash, values[n].word, values[n].null, values[n].kind)
    return hash


@kernel
def build(matcher: Matcher) -> None:
    """Builds the chains from the log, with room to grow in proportion to the work that this takes."""
    log, chains, wanted = log_of(matcher), chain_log_of(matcher), 0
    for attempt in range(log.first, log.end):
        for n in range(len(matcher.tests)):
            wanted += matcher.tests[n].low <= taken_by(matcher, attempt) < matcher.tests[n].high
    size = wanted + max(wanted, log.end - log.first) // 2 + 4
    start_over(chains, matcher.chain_words, 0)
    make_room(chains, matcher.chain_words, _start_of_nodes(matcher, size) + _NODE_WIDTH * size)
    clear_bytes(chains.data, _start_of_nodes(matcher, size) * 8)
    chains.data[_SIZE] = size
    for attempt in range(log.first, log.end):
        if taken_by(matcher, attempt):
            enter(matcher, attempt, 0)


@kernel
def enter(matcher: Matcher, attempt: int, before: int) -> None:
    """Enters an attempt that has moved on from `before` records. If there is no room, it drops the chains."""
    chains, taken = chain_log_of(matcher), taken_by(matcher, attempt)
    for n in range(len(matcher.tests)):
        test = matcher.tests[n]
        if chains.capacity and before < test.low <= taken < test.high:
            if chains.data[_NODES] == chains.data[_SIZE]:
                start_over(chains, matcher.chain_words, 0)
            else:
                _add_node(matcher, attempt, test)
    # An attempt that enters a heap has just got a node, so the heaps have room too.
    if chains.capacity and taken == matcher.length:
        _push(matcher, WAITING, attempt)
    elif chains.capacity and not before:
        _push(matcher, BY_AGE, attempt)


def _add_node(matcher: Matcher, attempt: int, test: Test) -> None:
    hash = _mixed(0, test.number + 1, 0, 0)
    for n in range(len(test.equal)):
        field = test.equal[n]
        word, null = read(record_of(matcher, attempt, field.record) + field.offset, field.kind)
        hash = _mixed(hash, word, null, field.kind)
    words, link = chain_log_of(matcher).data, bucket(matcher, hash)
    head = first_live(matcher, link)
    words[_NODES] += 1
    node = node_at(matcher, words[_NODES])
    node.next, node.skip, node.attempt, node.test, node.hash = head, head, attempt, test.number, hash
    link[0] = words[_NODES]
    if head:
        other = node_at(matcher, head)
        if other.test == test.number and other.hash == hash and _look_alike(matcher, test, attempt, other.attempt):
            node.skip = other.skip


def _look_alike(matcher: Matcher, test: Test, one: int, other: int) -> bool:
    """Says whether the condition is sure to read the same values of both attempts."""
    for n in range(len(test.reads)):
        field = test.reads[n]
        a, a_is_null = read(record_of(matcher, one, field.record) + field.offset, field.kind)
        b, b_is_null = read(record_of(matcher, other, field.record) + field.offset, field.kind)
        if a_is_null != b_is_null:
            return False
        if a != b and not (field.is_text and PyObject_RichCompareBool(a, b, _EQUAL) == 1):
            return False
    return True


def _mixed(hash: int, word: int, null: int, kind: int) -> int:
    value = 0 if null else PyObject_Hash(word) if kind == OBJECT else word
    return (hash ^ hash >> 29 ^ value) * _MIXER


def _push(matcher: Matcher, which: int, attempt: int) -> None:
    heap, rank = heap_of(matcher, which), 0 if which == WAITING else entry_at(matcher, attempt)[TIME_AT]
    heap[0] += 1
    place = heap[0]
    while place > 1 and (rank, attempt) < _item(heap, place // 2):
        _put(heap, place, _item(heap, place // 2))
        place //= 2
    _put(heap, place, (rank, attempt))


def top(heap: Ints) -> tuple[int, int]:
    """Returns the least time in a heap that isn't empty, and its attempt."""
    return _item(heap, 1)


def pop(heap: Ints) -> None:
    last, place = _item(heap, heap[0]), 1
    heap[0] -= 1
    while 2 * place <= heap[0]:
        child = 2 * place + (2 * place < heap[0] and _item(heap, 2 * place + 1) < _item(heap, 2 * place))
        if last <= _item(heap, child):
            break
        _put(heap, place, _item(heap, child))
        place = child
    _put(heap, place, last)


def _item(heap: Ints, place: int) -> tuple[int, int]:
    return heap[2 * place - 1], heap[2 * place]


def _put(heap: Ints, place: int, item: tuple[int, int]) -> None:
    heap[2 * place - 1], heap[2 * place] = item

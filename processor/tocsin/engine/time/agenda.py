"""The agenda is the part of a task's timers that kernels run: queues of the deadlines that nearly every key has.

A queue's own kernel fires the usual ones, such as the end of a key that has no episode open. Every other deadline is
handed over to the heap in `timers.py`. So is one that is due with an entry of that heap, which decides their order.
"""

from tocsin.engine.program.basics import invoke, packed
from tocsin.engine.program.values import BARE, NULL_WORD, boxed
from tocsin.engine.state.key_index import KeyIndex, find, hash_of, record_at
from tocsin.kernels import Bytes, Ints, Many, Object, Struct, kernel
from tocsin.kernels.cpython import Py_DecRef, PyErr_Occurred
from tocsin.kernels.primitives import call

NEVER = 2**63 - 1
NO_SLOT = -1


class Queue(Struct):
    """A queue has one timer handler's next deadlines, in order. Each is `duration` after a time in a key's record."""

    offset: int
    duration: int
    next: int
    """This is the earliest deadline that may be neither here nor in the heap."""
    records: int
    """This counts the records that have come since the queue was filled."""
    deadlines: Ints
    key_offsets: Ints
    keys: Bytes
    head: int
    end: int
    in_idle_time: int
    on_timer_code: int
    """This is a kernel or 0. It gets `handler`, a slot and the present, and returns 0 to hand the deadline over."""
    handler: int
    is_silent: int
    """This says whether that kernel has no output, so that the order in which it takes the keys doesn't matter."""
    hand_over: Object
    """This is called with a deadline and a slot, and sets a timer in the heap."""


class Agenda(Struct):
    """This is the part of `Timers` that kernels read and write."""

    queued: int
    """No queue has an earlier deadline."""
    until: int
    """This is the heap's next deadline, past which no queue may run."""
    limit: int
    """This is the watermark hold. The timers that wait for the watermark get no further, wherever that is."""
    watermark: int
    """This is the watermark that timers are being run for."""
    reached: int
    """This is how far the timers that wait for the watermark are being run."""
    fired: int
    """This counts the timers that have fired, so that a caller can tell whether time has changed anything."""
    is_held: int
    """While this is set nothing fires. A paused task leaves its queues alone, and a closing one drops what is due."""
    firing_slot: int
    """This is the slot of the key whose timer a kernel is firing, or NO_SLOT."""
    index: KeyIndex
    queues: Many[Queue]
    """The silent queues come first."""


def is_due(agenda: Agenda, watermark: int) -> bool:
    return watermark > min(agenda.until, agenda.queued)


def catch_up(agenda: Agenda, before: int, watermark: int) -> bool:
    """Runs the queues as the watermark moves on. Returns False if the heap has to be run too."""
    if agenda.is_held or watermark > agenda.until:
        return False
    agenda.watermark, agenda.reached = watermark, min(watermark, agenda.limit)
    run_queues(agenda, before, watermark)
    return watermark <= agenda.until


@kernel
def run_queues(agenda: Agenda, before: int, present: int) -> None:
    """Takes the queued deadlines that are due, in order. Nothing happens earlier than `before`, the old watermark."""
    while not PyErr_Occurred():
        chosen, deadline, is_tied, earliest = -1, NEVER, False, NEVER
        for n in range(len(agenda.queues)):
            queue = agenda.queues[n]
            head = queue.deadlines[queue.head] if queue.head < queue.end else NEVER
            earliest = min(earliest, head)
            if head < (present if queue.in_idle_time else agenda.reached) and head <= deadline:
                chosen, deadline, is_tied = n if head < deadline else chosen, head, head == deadline
        agenda.queued = earliest
        if chosen < 0 or deadline > agenda.until:
            return
        queue = agenda.queues[chosen]
        _take_head(agenda, queue, before, deadline < agenda.until and (queue.is_silent != 0 or not is_tied))


def _take_head(agenda: Agenda, queue: Queue, before: int, may_fire: bool) -> None:
    start = queue.key_offsets[queue.head]
    key, size = queue.keys + start, queue.key_offsets[queue.head + 1] - start
    queued, slot = queue.deadlines[queue.head], find(agenda.index, key, size, hash_of(agenda.index, key, size))
    queue.head += 1
    deadline = NEVER if slot < 0 else _deadline(queue, record_at(agenda.index, slot))
    if agenda.is_held or (deadline != queued and deadline >= queue.next):  # A record has moved it, or the key has gone.
        return
    if may_fire and deadline == queued and queue.on_timer_code and _is_first(agenda, slot, deadline):
        agenda.firing_slot = slot
        has_fired = call(queue.on_timer_code, queue.handler, slot, max(deadline + 1, before))
        agenda.firing_slot, agenda.fired = NO_SLOT, agenda.fired + has_fired
        if has_fired:
            return
    Py_DecRef(invoke(queue.hand_over, packed((boxed(max(deadline, queued), False, BARE), boxed(slot, False, BARE)))))


def _deadline(queue: Queue, record: Ints) -> int:
    return NEVER if record[queue.offset] == NULL_WORD else int(record[queue.offset] + queue.duration)


def _is_first(agenda: Agenda, slot: int, deadline: int) -> bool:
    """Says whether the key's deadlines in the other queues are all later."""
    no_later = 0
    for n in range(len(agenda.queues)):
        no_later += _deadline(agenda.queues[n], record_at(agenda.index, slot)) <= deadline
    return no_later == 1

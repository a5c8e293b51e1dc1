"""This hash table gives each key its slot, and with it a record of words that holds the key's typed state.

These are the kernels. Python code uses them through `KeyTable`, which owns the arrays and grows them.
"""

from tocsin.engine.program.basics import invoke, packed
from tocsin.engine.program.values import BARE, Register, boxed, made
from tocsin.engine.state.layout import Layout, release, retain
from tocsin.engine.state.logs import Log, start_over
from tocsin.kernels import Bytes, Ints, Many, Object, Struct, kernel
from tocsin.kernels.cpython import Py_DecRef, PyBytes_AsString, PyBytes_FromStringAndSize, PyList_Append
from tocsin.kernels.primitives import checked_multiply, copy_bytes, prefetch, view

SIZE_BITS = 26
"""A record's first word has the place of its key's bytes, and below that, in this many bits, their number."""
SIZE_MASK = (1 << SIZE_BITS) - 1
AHEAD = 32
"""This many keys have their memory fetched at once."""
_LOW = 0xFFFFFFFF
_MIXER = 0x2545F4914F6CDD1D


class Part(Struct):
    """A part is some words of each record: fields in this shape or, where `is_log`, a log whose entries have it."""

    offset: int
    shape: Layout
    is_log: int
    is_scratch: int
    """This says whether the part only caches what follows from other parts."""


class KeyIndex(Struct):
    """This is the table as kernels see it. Slots are dense: a key that goes leaves its slot to the last one."""

    count: int
    capacity: int
    width: int
    records: Ints
    blank: Ints
    """This is the record of a new key."""
    parts: Many[Part]
    buckets: Ints
    """A bucket that is in use has a key's hash in its high half, and the key's slot plus one in its low half."""
    mask: int
    most: int
    """This is how many keys the buckets may take."""
    seed: int
    key_bytes: Bytes
    used: int
    room: int
    garbage: int
    """This is how many of the used bytes belong to keys that have gone."""
    changed: Bytes
    changes: int
    notes: Ints
    """Each slot's note says where the checkpoints have the key. It is 0 for one that has never been saved."""
    removed: Object
    """This list gets the bytes and the note of each saved key that goes."""
    grow: Object
    """This is called with the size of a key for which there is no room."""


class Cursor(Struct):
    """A cursor says where a program stands: at which row of its batch, and at the record of that row's key."""

    index: KeyIndex
    row: int
    record: Ints
    slot: Register


def record_at(index: KeyIndex, slot: int) -> Ints:
    return index.records + slot * index.width


def key_in(index: KeyIndex, record: Ints) -> tuple[Bytes, int]:
    return index.key_bytes + (record[0] >> SIZE_BITS), record[0] & SIZE_MASK


def key_object(index: KeyIndex, record: Ints) -> Object:
    """Returns a key's bytes as a new reference."""
    key, size = key_in(index, record)
    return made(PyBytes_FromStringAndSize(key, size))


def hash_of(index: KeyIndex, key: Bytes, size: int) -> int:
    """Returns a hash of 31 bits."""
    mixed = index.seed ^ size
    for n in range(size // 8):
        mixed = _mix(mixed ^ view(Ints, key)[n])
    return _mix(_mix(mixed ^ _tail(key, size))) & _LOW >> 1


def _tail(key: Bytes, size: int) -> int:
    """Returns the key's last eight bytes, or all that there are."""
    if size >= 8:
        return int(view(Ints, key + (size - 8))[0])
    tail = 0
    for n in range(size):
        tail = tail << 8 | key[n]
    return tail


def _are_equal(key: Bytes, other: Bytes, size: int) -> bool:
    differences = _tail(key, size) ^ _tail(other, size)
    for n in range(size // 8):
        differences |= view(Ints, key)[n] ^ view(Ints, other)[n]
    return not differences


def _mix(word: int) -> int:
    product = checked_multiply(word, _MIXER)[0]
    return product ^ (product >> 32 & _LOW)


def _bucket_of(index: KeyIndex, key: Bytes, size: int, hashed: int) -> int:
    """Returns the bucket that has the key, or else the empty one where it would go."""
    bucket = hashed & index.mask
    while index.buckets[bucket]:
        if index.buckets[bucket] >> 32 == hashed:
            other, other_size = key_in(index, record_at(index, (index.buckets[bucket] & _LOW) - 1))
            if other_size == size and _are_equal(key, other, size):
                break
        bucket = bucket + 1 & index.mask
    return bucket


def find(index: KeyIndex, key: Bytes, size: int, hashed: int) -> int:
    """Returns the key's slot, or -1."""
    return int(index.buckets[_bucket_of(index, key, size, hashed)] & _LOW) - 1


def add(index: KeyIndex, key: Bytes, size: int) -> int:
    """Adds a key that isn't in the table, and returns its slot. Returns -1 if growing the table has raised."""
    if index.count == index.capacity or index.used + size > index.room or index.count == index.most:
        grown = invoke(index.grow, packed((boxed(size, False, BARE),)))
        if not grown:
            return -1
        Py_DecRef(grown)
    slot, hashed = index.count, hash_of(index, key, size)
    index.buckets[_bucket_of(index, key, size, hashed)] = hashed << 32 | slot + 1
    record = record_at(index, slot)
    copy_bytes(record, index.blank, index.width * 8)
    for n in range(len(index.parts)):
        if not index.parts[n].is_log:
            retain(record + index.parts[n].offset, index.parts[n].shape, 1)
    record[0] = index.used << SIZE_BITS | size
    copy_bytes(index.key_bytes + index.used, key, size)
    index.changed[slot] = index.notes[slot] = 0
    index.count, index.used = slot + 1, index.used + size
    return slot


@kernel
def find_bytes(index: KeyIndex, key: Object, size: int, adds: bool) -> int:
    data = view(Bytes, PyBytes_AsString(key))
    slot = find(index, data, size, hash_of(index, data, size))
    return add(index, data, size) if slot < 0 and adds else slot


@kernel
def touch(index: KeyIndex, slot: int) -> None:
    if not index.changed[slot]:
        index.changed[slot], index.changes = 1, index.changes + 1


@kernel
def find_all(index: KeyIndex, offsets: Ints, keys: Bytes, count: int, adds: bool, slots: Ints) -> None:
    for n in range(count):
        if not n % AHEAD:
            fetch_ahead(index, offsets + n, keys, min(count - n, AHEAD), slots + n)
        key, size = keys + offsets[n], offsets[n + 1] - offsets[n]
        slots[n] = find(index, key, size, slots[n])
        if slots[n] < 0 and adds:
            slots[n] = add(index, key, size)
            if slots[n] < 0:
                return


def fetch_ahead(index: KeyIndex, offsets: Ints, keys: Bytes, count: int, hashes: Ints) -> None:
    """Hashes a few keys, and has their memory fetched at once. One by one, each would keep the processor waiting."""
    for n in range(count):
        hashes[n] = hash_of(index, keys + offsets[n], offsets[n + 1] - offsets[n])
        prefetch(index.buckets + (hashes[n] & index.mask))
    if index.count * index.width <= 2**14:  # So small a table is in the processor's cache already.
        return
    for turn in range(2):
        for n in range(count):
            bucket = index.buckets + (hashes[n] & index.mask)
            if bucket[0]:
                record = record_at(index, (bucket[0] & _LOW) - 1)
                if turn == 0:
                    for line in range(min(index.width // 8 + 1, 8)):
                        prefetch(record + line * 8)
                else:
                    prefetch(key_in(index, record)[0])
                    _fetch_logs(index, record)


def _fetch_logs(index: KeyIndex, record: Ints) -> None:
    for n in range(min(len(index.parts), 16)):
        part = index.parts[n]
        if part.is_log:
            log = view(Log, record + part.offset)
            prefetch(log.data + (log.first - log.base) * part.shape.width)
            prefetch(log.data + (log.end - log.base) * part.shape.width)


@kernel
def reset(index: KeyIndex, slot: int, parts: Many[Part]) -> None:
    """Resets these parts of a record to the values that a new key has."""
    record = record_at(index, slot)
    _release(record, parts)
    for n in range(len(parts)):
        part = parts[n]
        if not part.is_log:
            copy_bytes(record + part.offset, index.blank + part.offset, part.shape.width * 8)
            retain(record + part.offset, part.shape, 1)


@kernel
def reset_all(index: KeyIndex, slots: Ints, count: int, parts: Many[Part]) -> None:
    for n in range(count):
        reset(index, slots[n], parts)


@kernel
def release_all(records: Ints, count: int, width: int, parts: Many[Part]) -> None:
    for slot in range(count):
        _release(records + slot * width, parts)


def _release(record: Ints, parts: Many[Part]) -> None:
    for n in range(len(parts)):
        if parts[n].is_log:
            start_over(view(Log, record + parts[n].offset), parts[n].shape, 0)
        else:
            release(record + parts[n].offset, parts[n].shape, 1)


@kernel
def remove(index: KeyIndex, slot: int) -> None:
    record, last = record_at(index, slot), index.count - 1
    if index.notes[slot]:
        gone = packed((key_object(index, record), boxed(index.notes[slot], False, BARE)))
        PyList_Append(index.removed, gone)
        Py_DecRef(gone)
    _empty_bucket(index, _bucket_of_record(index, record))
    index.garbage, index.changes = index.garbage + key_in(index, record)[1], index.changes - index.changed[slot]
    _release(record, index.parts)
    if slot != last:
        bucket = _bucket_of_record(index, record_at(index, last))
        index.buckets[bucket] += slot - last
        copy_bytes(record, record_at(index, last), index.width * 8)
        index.changed[slot], index.notes[slot] = index.changed[last], index.notes[last]
    index.count = last


def _bucket_of_record(index: KeyIndex, record: Ints) -> int:
    key, size = key_in(index, record)
    return _bucket_of(index, key, size, hash_of(index, key, size))


def _empty_bucket(index: KeyIndex, hole: int) -> None:
    """Empties a bucket. Later keys of the same run move up, so that no search stops short at the hole."""
    bucket = hole + 1 & index.mask
    while index.buckets[bucket]:
        if bucket - (index.buckets[bucket] >> 32) & index.mask >= bucket - hole & index.mask:
            index.buckets[hole], hole = index.buckets[bucket], bucket
        bucket = bucket + 1 & index.mask
    index.buckets[hole] = 0


@kernel
def rehash(old: Ints, size: int, new: Ints, mask: int) -> None:
    for n in range(size):
        if old[n]:
            bucket = old[n] >> 32 & mask
            while new[bucket]:
                bucket = bucket + 1 & mask
            new[bucket] = old[n]

"""This module drains a consumer's queue into columns through librdkafka's C API, with no object for each message.

confluent-kafka's `Consumer` still owns the client, so settings, logins and assignments are as for any other. This is
the only module that knows more of it than its documentation tells: where it keeps its handle, and its callbacks.
"""

import ctypes
import logging
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_ssize_t
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from confluent_kafka import Consumer, KafkaError, Message, cimpl, version

from tocsin.columns import Blobs
from tocsin.common.errors import RunError
from tocsin.kafka.client.library_log import library_log
from tocsin.kafka.client.message_columns import KEY_SCHEMA_ID, VALUE_SCHEMA_ID, Messages, Run, may_be_encoded
from tocsin.kernels import Bytes, Ints, Object, Struct, address_of, kernel
from tocsin.kernels.cpython import (
    Py_DecRef,
    Py_IncRef,
    PyBytes_FromStringAndSize,
    PyErr_Occurred,
    PyList_New,
    PyList_SetItem,
    PyTuple_New,
    PyTuple_SetItem,
    PyUnicode_DecodeUTF8,
)
from tocsin.kernels.primitives import call, copy_bytes, external, view

_BYTES_A_RUN, _BYTES_A_MESSAGE = 2**21, 512
"""A run ends once it has the first of these, or the second for each message that was asked for, whichever is more."""
_LOW_HALF = 2**32 - 1
_ID_NAMES = f"{KEY_SCHEMA_ID}\0".encode(), f"{VALUE_SCHEMA_ID}\0".encode()
_LEVELS = (*[logging.CRITICAL] * 3, logging.ERROR, logging.WARNING, logging.INFO, logging.INFO, logging.DEBUG)
_Pointer = c_ssize_t

# On Linux and macOS alike, a symbol is also sought in the libraries that a module was linked with. So this finds the
# very copy that confluent-kafka uses, whatever name its wheel has given the file.
_library = ctypes.CDLL(cimpl.__file__)


def _bind(name: str, result: Any, *arguments: Any) -> Any:
    """Returns a function of librdkafka. Other threads can run while it is called."""
    return ctypes.CFUNCTYPE(result, *arguments)((f"rd_kafka_{name}", _library))


def _address(name: str) -> int | None:
    return ctypes.cast(_bind(name, None), ctypes.c_void_p).value


_opaque, _settings = _bind("opaque", _Pointer, _Pointer), _bind("conf", _Pointer, _Pointer)
_name, _topic_name = _bind("name", c_char_p, _Pointer), _bind("topic_name", c_char_p, _Pointer)
_open_queue, _close_queue = _bind("queue_get_consumer", _Pointer, _Pointer), _bind("queue_destroy", None, _Pointer)
_consume = _bind("consume_batch_queue", c_ssize_t, _Pointer, c_int, _Pointer, ctypes.c_size_t)
_reason, _destroy = _bind("message_errstr", c_char_p, _Pointer), _bind("message_destroy", None, _Pointer)


class _Message(Struct):
    """This is `rd_kafka_message_t`. The error and the partition have 32 bits, and padding after them."""

    error: int
    topic: int
    partition: int
    value: int
    value_size: int
    key: int
    key_size: int
    offset: int


class _Functions(Struct):
    """The addresses of the functions of librdkafka that the kernels call."""

    timestamp: int
    destroy: int
    headers: int
    header_count: int
    header_at: int
    header_named: int


class _Extent(Struct):
    """The size of one run of messages, which `_measure` fills in."""

    count: int
    key_bytes: int
    value_bytes: int
    null_keys: int
    null_values: int
    doubtful_keys: int
    """This many keys `may_be_encoded`."""
    topic: int


_FUNCTIONS = _Functions(
    timestamp=_address("message_timestamp"),
    destroy=_address("message_destroy"),
    headers=_address("message_headers"),
    header_count=_address("header_cnt"),
    header_at=_address("header_get_all"),
    header_named=_address("header_get_last"),
)
_queues = WeakValueDictionary[int, "ConsumerQueue"]()


def _handle_of(consumer: Consumer) -> c_ssize_t:
    """Returns a view of the first field of a `Consumer`, which points to its client, and is zero once it is closed."""
    handle = _Pointer.from_address(id(consumer) + object.__basicsize__)
    if not handle.value or _opaque(handle.value) != id(consumer):
        raise RunError(f"can't read Kafka through confluent-kafka {version()}: install version 2.16")
    return handle


def fatal_code(consumer: Consumer) -> int:
    """Returns the code of an open consumer's fatal error, or 0. Its events have only the general code `_FATAL`."""
    return int(_bind("fatal_error", c_int, _Pointer, _Pointer, ctypes.c_size_t)(_handle_of(consumer).value, 0, 0))


class ConsumerQueue:
    """The queue of one consumer's fetched messages. The consumer keeps it, and one thread at a time uses it."""

    def __init__(self, consumer: Consumer, on_error: Callable[[KafkaError], None]) -> None:
        self._handle = _handle_of(consumer)
        self.on_error, self._extent = on_error, _Extent()
        _queues[self._handle.value] = self
        # Draining the queue also runs its callbacks, and confluent-kafka's would crash outside of its own methods.
        for name, callback in _CALLBACKS.items():
            _bind(f"conf_set_{name}_cb", None, _Pointer, ctypes.c_void_p)(_settings(self._handle.value), callback)

    def take(self, most: int, timeout: float, with_headers: bool, with_ids: bool) -> tuple[list[Run], int]:
        """Returns the runs that are there, in order, and how many messages and events they hold.

        It waits only for the first, for up to `timeout` seconds.
        """
        if not self._handle.value:
            raise RuntimeError("the consumer is closed")
        taken, count = np.zeros(most, np.int64), 0
        queue, first = _open_queue(self._handle.value), address_of(taken)
        try:
            count = _consume(queue, 0, first, most)
            if not count and timeout and _consume(queue, int(timeout * 1000), first, 1):
                count = 1 + _consume(queue, 0, first + 8, most - 1)
            runs, done, most_bytes = list[Run](), 0, max(_BYTES_A_RUN, most * _BYTES_A_MESSAGE)
            while done < count:
                _measure.raw(first + 8 * done, count - done, most_bytes, self._extent.address)
                if self._extent.count:
                    runs.append(_messages(first + 8 * done, self._extent, with_headers, with_ids))
                else:
                    runs.append(_event(taken.item(done)))
                    event = taken.item(done)
                    taken[done] = 0  # The handler below must not destroy it again.
                    _destroy(event)
                done += self._extent.count or 1
            return runs, count
        except BaseException:
            for message in taken[taken != 0].tolist():  # A client can't be closed while any of its messages lives.
                _destroy(message)
            raise
        finally:
            _close_queue(queue)


def _log(handle: int, level: int, facility: bytes, text: bytes) -> None:
    library_log.log(_LEVELS[level], "%s [%s] %s", *map(_text, (facility, _name(handle), text)))


def _error(handle: int, code: int, reason: bytes, _: int) -> None:
    if queue := _queues.get(handle):
        queue.on_error(KafkaError(code, _text(reason)))


_CALLBACKS = {
    "log": ctypes.CFUNCTYPE(None, _Pointer, c_int, c_char_p, c_char_p)(_log),
    "error": ctypes.CFUNCTYPE(None, _Pointer, c_int, c_char_p, _Pointer)(_error),
    "stats": None,
    "throttle": None,
}


def _text(text: bytes | None) -> str:
    return (text or b"").decode(errors="replace")


def _event(address: int) -> Message:
    event = _Message.at(address)
    code, topic = c_int(event.error).value, _text(_topic_name(event.topic)) if event.topic else None
    error = KafkaError(code, _text(_reason(address)), fatal=code == KafkaError._FATAL)
    return Message(topic, c_int(event.partition).value, event.offset, None, None, None, error)


def _messages(first: int, extent: _Extent, with_headers: bool, with_ids: bool) -> Messages:
    count, topic, found = extent.count, _text(_topic_name(extent.topic)), np.empty(4, np.int64)
    if not with_headers and (with_ids or extent.doubtful_keys):
        with_headers = bool(_has_schema_id(first, count, _FUNCTIONS, *_ID_NAMES, found))
    headers = _headers(first, count, _FUNCTIONS, None, b"replace\0", found) if with_headers else None
    numbers, nulls = np.empty((5, count + 1), np.int64), np.empty((2, count), bool)
    data = np.empty(extent.key_bytes + extent.value_bytes, np.uint8)
    _unload.raw(first, extent.address, _FUNCTIONS.address, address_of(numbers), address_of(nulls), address_of(data))
    keys = Blobs(numbers[3], data, nulls[0] if extent.null_keys else None)
    values = Blobs(numbers[4], data, nulls[1] if extent.null_values else None)
    return Messages(topic, numbers[0, :count], numbers[1, :count], numbers[2, :count], keys, values, headers)


@kernel
def _measure(messages: Ints, most: int, most_bytes: int, extent: _Extent) -> None:
    """Finds the run that begins with the first message. Its count is zero if that is an event."""
    first = view(_Message, messages[0])
    count = key_bytes = value_bytes = null_keys = null_values = doubtful_keys = 0
    while count < most and key_bytes + value_bytes < most_bytes:
        message = view(_Message, messages[count])
        if (message.error | message.partition ^ first.partition) & _LOW_HALF or message.topic != first.topic:
            break
        key_bytes += message.key_size if message.key else 0
        value_bytes += message.value_size if message.value else 0
        null_keys += message.key == 0
        null_values += message.value == 0
        if message.key and message.key_size:
            doubtful_keys += may_be_encoded(view(Bytes, message.key)[0] & 0xFF, message.key_size)
        count += 1
    extent.doubtful_keys = doubtful_keys
    extent.count, extent.key_bytes, extent.value_bytes = count, key_bytes, value_bytes
    extent.null_keys, extent.null_values, extent.topic = null_keys, null_values, first.topic


@kernel
def _unload(messages: Ints, extent: _Extent, functions: _Functions, numbers: Ints, nulls: Bytes, data: Bytes) -> None:
    """Copies a run, and frees its messages.

    The rows of `numbers` get the partitions, the offsets, the timestamps, and where the keys and the values begin.
    """
    count, row = extent.count, extent.count + 1
    key_starts, value_starts = numbers + 3 * row, numbers + 4 * row
    key_starts[0], value_starts[0] = 0, extent.key_bytes
    for n in range(count):
        message = view(_Message, messages[n])
        numbers[n], numbers[row + n] = message.partition & _LOW_HALF, message.offset
        numbers[2 * row + n] = call(functions.timestamp, message, 0)
        nulls[n], nulls[count + n] = message.key == 0, message.value == 0
        key_starts[n + 1] = _append(data, key_starts[n], message.key, message.key_size)
        value_starts[n + 1] = _append(data, value_starts[n], message.value, message.value_size)
        call(functions.destroy, message)
        messages[n] = 0


def _append(data: Bytes, end: int, source: int, size: int) -> int:
    if not source:
        return end
    copy_bytes(data + end, source, size)
    return end + size


@kernel
def _has_schema_id(messages: Ints, count: int, functions: _Functions, key: Bytes, value: Bytes, found: Ints) -> int:
    """Returns 1 if any of the messages has a header of either name."""
    for n in range(count):
        if not call(functions.headers, messages[n], found) & _LOW_HALF:
            lacks_key = call(functions.header_named, found[0], key, found + 1, found + 2) & _LOW_HALF
            if not lacks_key or not call(functions.header_named, found[0], value, found + 1, found + 2) & _LOW_HALF:
                return 1
    return 0


@kernel
def _headers(messages: Ints, count: int, functions: _Functions, none: Object, errors: Bytes, found: Ints) -> Object:
    """Returns a list of what `Message.headers` would return for each. `found` is room for librdkafka's answers."""
    every = PyList_New(count)
    if not every:
        return 0
    for n in range(count):
        has_none = call(functions.headers, messages[n], found) & _LOW_HALF
        own = _kept(none) if has_none else PyList_New(call(functions.header_count, found[0]))
        PyList_SetItem(every, n, own)
        headers = call(functions.header_count, found[0]) if own and not has_none else 0
        for place in range(headers):
            call(functions.header_at, found[0], place, found + 1, found + 2, found + 3)
            PyList_SetItem(own, place, _header(found[1], found[2], found[3], none, errors))
        if PyErr_Occurred():
            Py_DecRef(every)
            return 0
    return every


def _header(name: int, value: int, size: int, none: Object, errors: Bytes) -> Object:
    pair, text = PyTuple_New(2), PyUnicode_DecodeUTF8(name, strlen(name), errors)
    content = PyBytes_FromStringAndSize(value, size) if value else _kept(none)
    if not (pair and text and content):
        return 0
    PyTuple_SetItem(pair, 0, text)
    PyTuple_SetItem(pair, 1, content)
    return pair


def _kept(value: Object) -> Object:
    Py_IncRef(value)
    return value


@external
def strlen(text: Any) -> Any: ...

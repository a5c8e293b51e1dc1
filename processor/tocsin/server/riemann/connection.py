"""A connection answers one client's frames, in order.

It takes all the frames that have come, writes their events together, and only then reads on. So a client that sends
ahead shares Kafka's round trips, and one that sends too fast is held back by its own socket.
"""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from confluent_kafka import KafkaException
from google.protobuf.message import DecodeError

from tocsin.common.clock import wall
from tocsin.common.errors import RunError, UsageError
from tocsin.kafka.client.clients import describe
from tocsin.server.riemann.events import Record, record_of
from tocsin.server.riemann.responder import Responder
from tocsin.server.riemann.wire import ACKNOWLEDGEMENT, HEADER_BYTES, Msg, refusal, text

log = logging.getLogger(__name__)

FRAME_BYTES = 4 * 2**20
FRAME_EVENTS = 100_000
READ_BYTES = 128 * 1024
ROOM_BYTES = 512 * 2**20
_SECONDS_TO_LINGER = 2
_BUSY = "the server holds too many large frames and answers: try again later"
_DECODER = ThreadPoolExecutor(1, "riemann-decoder")
"""A large frame can take most of a second to decode, and other clients must not wait for that."""


class _Broken(Exception):
    """The client's frames can't be read on. The message says why."""


@dataclass
class Room:
    """This counts the bytes of the large frames and answers that all connections hold. Small ones always fit."""

    free: int = ROOM_BYTES


class Connection:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        responder: Responder,
        room: Room,
        patience: float,
    ) -> None:
        """`patience` is the seconds that a client has to finish a frame, or to take an answer."""
        self._reader, self._writer, self._responder = reader, writer, responder
        self._room, self._patience = room, patience
        self._buffer = bytearray()
        self._held = 0
        self._has_sent = False
        """Whether events were acknowledged since the last query that was answered."""

    async def serve(self) -> None:
        """Returns when the client has left, or has been cut off."""
        try:
            try:
                while await self._receive():
                    await self._answer_all()
            except _Broken as broken:
                await self._take_leave(str(broken))
            self._writer.close()
            async with asyncio.timeout(self._patience):
                await self._writer.wait_closed()
        except OSError:  # That includes time-outs, and the failures of TLS.
            pass
        finally:
            self._hold(0)
            self._writer.transport.abort()

    async def _receive(self) -> bool:
        """Reads until a frame is whole. Returns False at the end. A client may be silent between frames."""
        deadline = None
        while self._end_of_frame(0) is None:
            if not self._hold(len(self._buffer)):
                raise _Broken(_BUSY)
            if self._buffer and deadline is None:
                deadline = asyncio.get_running_loop().time() + self._patience
            try:
                async with asyncio.timeout_at(deadline):
                    data = await self._reader.read(READ_BYTES)
            except TimeoutError:
                raise _Broken(f"a frame must be whole within {self._patience:g} s") from None
            if not data:
                return False
            self._buffer += data
        return True

    def _end_of_frame(self, start: int) -> int | None:
        """Returns where the frame that starts there ends, or None if it isn't whole yet."""
        if len(header := self._buffer[start : start + HEADER_BYTES]) < HEADER_BYTES:
            return None
        if (size := int.from_bytes(header)) > FRAME_BYTES:
            # To skip the frame and go on would let a web page pass frames off as the body of a request.
            hint = "; this port has no TLS" if header.startswith(b"\x16\x03") else ""
            raise _Broken(f"a frame has at most {FRAME_BYTES >> 20} MiB, and this one announces {size:,} bytes{hint}")
        return end if (end := start + HEADER_BYTES + size) <= len(self._buffer) else None

    async def _answer_all(self) -> None:
        """Answers the frames that are whole. Those before a broken one get their answers first."""
        start, received = 0, wall()
        frames: list[list[Record]] = []
        try:
            while end := self._end_of_frame(start):
                if len(body := bytes(self._buffer[start + HEADER_BYTES : end])) > READ_BYTES:
                    records, query = await asyncio.wrap_future(_DECODER.submit(_decoded, body, received))
                else:
                    records, query = _decoded(body, received)
                start = end
                if records is None:
                    await self._acknowledge(frames)
                    await self._write(refusal(f"a frame has at most {FRAME_EVENTS:,} events"))
                elif query is not None:
                    await self._acknowledge(frames)
                    await self._answer_query(query, records)
                else:
                    frames.append(records)
        except _Broken:
            await self._acknowledge(frames)
            raise
        await self._acknowledge(frames)
        del self._buffer[:start]

    async def _acknowledge(self, frames: list[list[Record]]) -> None:
        """Writes the frames' events, answers each frame, and empties the list."""
        if frames:
            outcomes = await self._send(frames)
            frames.clear()
            await self._write(b"".join(refusal(failure) if failure else ACKNOWLEDGEMENT for failure in outcomes))

    async def _send(self, frames: list[list[Record]]) -> list[str | None]:
        """Returns each frame's failure, if it had one. A frame with no events has none."""
        if not (filled := list(filter(None, frames))):
            return [None] * len(frames)
        outcomes = await self._responder.send(filled)
        self._has_sent |= None in outcomes
        in_turn = iter(outcomes)
        return [next(in_turn) if records else None for records in frames]

    async def _answer_query(self, query: str, records: list[Record]) -> None:
        if failure := (await self._send([records]))[0]:
            await self._write(refusal(failure))
            return
        try:
            answer = await self._responder.query(query, self._has_sent)
            self._has_sent = False
        except KafkaException as error:
            answer = refusal(f"Kafka: {describe(error)}")
        except (UsageError, RunError) as error:
            answer = refusal(str(error))
        except Exception as error:
            log.exception("a query of a Riemann client failed")
            answer = refusal(f"the query failed: {type(error).__name__}")
        await self._write(answer if self._hold(len(self._buffer) + len(answer)) else refusal(_BUSY))
        self._hold(len(self._buffer))

    async def _write(self, data: bytes) -> None:
        self._writer.write(data)
        if self._writer.transport.get_write_buffer_size() or self._writer.is_closing():
            async with asyncio.timeout(self._patience):
                await self._writer.drain()

    async def _take_leave(self, reason: str) -> None:
        """Sends a last error, and discards what still comes. To close on unread bytes would destroy that error."""
        self._buffer.clear()
        self._hold(0)
        await self._write(refusal(reason))
        if self._writer.can_write_eof():
            self._writer.write_eof()
        async with asyncio.timeout(_SECONDS_TO_LINGER):
            while await self._reader.read(READ_BYTES):
                pass

    def _hold(self, size: int) -> bool:
        """Changes how much of the room this connection has. Returns False, and changes nothing, if it is too little."""
        more = (size if size > READ_BYTES else 0) - self._held
        if more > self._room.free:
            return False
        self._room.free -= more
        self._held += more
        return True


def _decoded(body: bytes, received: int) -> tuple[list[Record] | None, str | None]:
    """Returns a frame's events, or None if they are too many, and its query, if it has one."""
    try:
        message = Msg.FromString(body)
    except DecodeError:
        raise _Broken("this frame is not a message of Riemann's protocol") from None
    if len(message.events) + len(message.states) > FRAME_EVENTS:
        return None, None
    records = [record_of(event, received) for event in (*message.states, *message.events)]
    return records, text(message.query.string) if message.HasField("query") else None

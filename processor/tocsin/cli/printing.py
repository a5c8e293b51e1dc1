"""Prints results to stdout, and all else to stderr.

Text is escaped, so that users' data can't steer the terminal or forge a line.
"""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec

from tocsin.common.errors import UsageError
from tocsin.plugin import SECOND, Firing, format_time, from_datetime, show

if TYPE_CHECKING:
    from tocsin.diagnostics.summary import Summary

log = logging.getLogger(__name__)

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def escape(text: str) -> str:
    """Returns the text with each control character and line break written as an escape sequence."""
    return text if text.isprintable() else _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class _Formatter(logging.Formatter):
    """Writes each log record as a line of text or of JSON."""

    def __init__(self) -> None:
        super().__init__()
        self.as_json = False
        self.context: dict[str, object] = {}

    def format(self, record: logging.LogRecord) -> str:
        if not self.as_json:
            return super().format(record)
        stamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        line = {"time": stamp, "level": record.levelname.lower(), "logger": record.name, "message": record.getMessage()}
        trace = {"exception": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps(line | self.context | trace)

    def formatMessage(self, record: logging.LogRecord) -> str:
        stamp = format_time(int(record.created) * SECOND)
        worker = f"worker {self.context['worker']}: " if "worker" in self.context else ""
        return f"{stamp} {record.levelname:<7} {worker}{escape(record.message)}"


_formatter = _Formatter()


def start_logging() -> None:
    """Sends the log to stderr. `main` calls this before any command runs."""
    # The log shows none of these, and looking them up is a third of the cost of a notice to the `log` sink.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None  # The logging HOWTO's way to skip the search for the caller.
    handler = logging.StreamHandler()
    handler.setFormatter(_formatter)
    # Other libraries stay at WARNING: httpx would log a webhook's URL, token and all.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for name in ("tocsin", "tocsin_plugins"):
        logging.getLogger(name).setLevel(logging.INFO)


def log_as(form: str | None) -> None:
    """Sets the log's format, from --log-format."""
    if form not in (None, "text", "json"):
        raise UsageError(f"--log-format takes text or json, and not {form!r}")
    _formatter.as_json = form == "json"
    if _formatter.as_json:
        sys.excepthook = lambda *error: log.critical("Tocsin has crashed", exc_info=error)


def log_with(**context: object) -> None:
    """Adds fields to every later line of a JSON log. A text log shows only `worker`."""
    _formatter.context |= context


def print_note(text: str, level: int = logging.INFO) -> None:
    """Prints a summary or an error to stderr: as it is, or as a log record if the log is JSON."""
    if _formatter.as_json:
        log.log(level, "%s", text)
    else:
        print("\n".join(map(escape, text.split("\n"))), file=sys.stderr)


def say(*lines: str) -> None:
    """Prints lines of a result to stdout, and flushes them."""
    print("\n".join(map(escape, lines)), flush=True)


def print_json(objects: Iterable[Any]) -> None:
    """Prints each object as one line of JSON."""
    sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(objects))
    sys.stdout.flush()


def print_result(as_json: bool, result: Any, *lines: str) -> None:
    """Prints a command's result as one JSON object, or else as the lines that say the same."""
    if as_json:
        print_json([result])
    else:
        say(*lines)


def print_firings(firings: Sequence[Firing], as_json: bool) -> None:
    if as_json:
        print_json(firing.to_json() for firing in firings)
        return
    for firing in firings:
        values = " ".join(f"{name}={show(value)}" for name, value in (firing.key | firing.record).items())
        reason = f" ({firing.reason})" if firing.reason else ""
        rule = firing.rule + (f" [{severity}]" if (severity := firing.annotations.get("severity")) else "")
        rule += " [shadow]" if firing.is_shadow else ""
        print(escape(f"{format_time(firing.time)}  {firing.status:<8}  {rule}  {values}{reason}"))
    sys.stdout.flush()


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = [[escape(cell) for cell in row] for row in (header, *rows)]
    widths = [min(40, max(map(len, column))) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    sys.stdout.flush()


def print_list(header: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str) -> None:
    """Prints a table, or the note `if_empty` if there are no rows."""
    if rows:
        print_table(header, rows)
    else:
        print_note(if_empty)


def to_the_second(time: int | datetime) -> str:
    """Formats a time without its fraction of a second."""
    return format_time((from_datetime(time) if isinstance(time, datetime) else time) // SECOND * SECOND)


@contextmanager
def outliving_stdout() -> Iterator[None]:
    """Lets the command go on if the reader of stdout has gone. All that it prints from then on is dropped."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def summarised() -> Iterator["Summary"]:
    """Yields a summary to count in, and prints it at the end; after an error, only if records were read."""
    from tocsin.diagnostics.summary import Summary

    summary = Summary()
    try:
        yield summary
    except BaseException:
        if summary.records:
            print_note(str(summary))
        raise
    print_note(str(summary))

"""The records of a file that were refused."""

from dataclasses import dataclass

from tocsin.files.rows import Rows


@dataclass(frozen=True)
class BadRecord:
    file: str
    line: int
    reason: str
    raw: bytes


def bad_records(rows: Rows, file: str) -> list[BadRecord]:
    return [BadRecord(file, rows.lines[n], why, rows.raw[n]) for n, why in sorted(rows.decoded.refused.items())]

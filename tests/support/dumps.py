"""Dumps of several kinds, each written to bytes and read back."""

from io import BytesIO

from tests.support.driver import Driver
from tocsin.files.dumps.container import read_dump, write_dump


def stored(dump):
    return read_dump(BytesIO(write_dump(dump)), "dump")


def dump_of(plan, records, then=None):
    """Runs the plan, lets time pass up to `then`, and returns the first dump."""
    driver = Driver(plan).feed(records)
    return stored(next(iter((driver.advance(then) if then else driver).finish().files.values())))

"""These are the two ends of event time. Each lies outside the range that a record's time can have."""

from tocsin.plugin import TIME_MIN

NO_WATERMARK = TIME_MIN - 1
"""This is the watermark before the first record."""
END_OF_TIME = 2**62
"""This is later than any record or deadline, and leaves room in 64 bits to add a duration."""

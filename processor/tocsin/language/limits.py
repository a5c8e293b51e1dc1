"""A plan past one of these is refused before any work is done."""

from tocsin.plugin import DAY

PLAN_BYTES = 256 * 1024
NAME_LENGTH = 128
NESTING = 100
"""Operators inside one another. A chain of ANDs or of ORs counts once."""
CASE_BRANCHES = 200
TERMS = 100_000
"""Fields, literals and operators in the whole plan."""
TERM_SIZE = 100
"""So many values of a stream's record count as one more term, and so many characters of a LET where it is used."""
COPIES = 10_000
"""Of one input record in one stream. Each UNION of a stream with itself doubles them."""
STREAMS = 500
FIELDS = 1_000
RULES = 2_000
RECORDS = 10_000_000
"""The width of a window, and the reach of a capture."""
DURATION = 3_660 * DAY
FLATTENED_FIELDS = 1_000_000
"""Of one record, counting each of an array or of an @ window."""
EXPONENT = 1_024
GRID = 10**9
"""The numerator and the denominator of an interval."""
SPEED_RATIO = 10**6
"""Between the fastest and the slowest of the signals that are computed together."""
QUERY_BYTES = 8 * 1024
KEYS = 5_000_000
"""Of one stream in one partition. Unlike the limits above, this and the next refuse records and not plans."""
WINDOW_RECORDS = 5_000_000
"""In one key's time window."""
REORDERED_RECORDS = 1_000_000
"""That REORDER holds for one stream in one partition. Past that, the oldest go on early."""
TABLE_ROWS = 5_000_000
KEY_LENGTH = 4_096
STORED_RULE_BYTES = 16 * 1024

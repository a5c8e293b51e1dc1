"""These are the limits of the language. A plan that exceeds one is refused before any work is done."""

from tocsin.plugin import DAY

PLAN_BYTES = 256 * 1024
NAME_LENGTH = 128
NESTING = 100
"""This limits operators inside one another. A chain of ANDs or of ORs counts once."""
CASE_BRANCHES = 200
TERMS = 100_000
"""This limits the fields, literals and operators in the whole plan."""
TERM_SIZE = 100
"""This many values of a record count as one more term. So do this many characters of a LET, where it is used."""
COPIES = 10_000
"""This limits the copies of one input record in one stream. Each UNION of a stream with itself doubles them."""
STREAMS = 500
FIELDS = 1_000
RULES = 2_000
RECORDS = 10_000_000
"""This limits the width of a window, and the reach of a capture."""
DURATION = 3_660 * DAY
WINDOW_PERIODS = 1_440
"""This limits the ratio of OVER to EVERY."""
FILLED_WINDOWS = 100_000
"""This limits the ratio of FILL to EVERY."""
FLATTENED_FIELDS = 1_000_000
"""This limits the values in one record, counting each item of an array or of an @ window."""
MATCH_RECORDS = 100
"""This limits the steps of a sequence, and the records in one of its matches."""
EXPONENT = 1_024
GRID = 10**9
"""This limits the numerator and the denominator of an interval."""
SPEED_RATIO = 10**6
"""This limits the ratio of the fastest to the slowest of the signals that are computed together."""
QUERY_BYTES = 8 * 1024
KEYS = 5_000_000
"""This limits the keys of one stream in one partition. It and the next limit refuse records, not plans."""
WINDOW_RECORDS = 5_000_000
"""This limits the records in one key's time window."""
OPEN_SESSIONS = 100_000
"""This limits the sessions that one key has open, which are many only if GRACE is far longer than the gap."""
SEQUENCE_RECORDS = 1_000_000
"""This limits the records that one key's attempts at a sequence hold."""
SCANNED_RECORDS = 10_000
"""This replaces `SEQUENCE_RECORDS` where a record may be tested against each attempt, which takes quadratic time."""
REORDERED_RECORDS = 1_000_000
"""This limits what REORDER holds for one stream in one partition. Past it, the oldest records go on early."""
TABLE_ROWS = 5_000_000
KEY_LENGTH = 4_096
STORED_RULE_BYTES = 16 * 1024

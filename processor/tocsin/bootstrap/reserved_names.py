"""These are the built-in names that no other package may take. Never add to them.

They are the first version's, so no working plugin has one, and stored state is named after them. Any later built-in
may have the name of somebody's plugin. It gives way to that plugin, and stores its state under a name of its own.
"""

_NAMES = {
    "actions": "ALERT DUMP SET SYSTEM",
    "sinks": "ALERTMANAGER APPRISE KAFKA LOG PAGERDUTY WEBHOOK",
    "formats": "AVRO JSON",
    "functions": """
        ABS CEIL COALESCE CONTAINS COS DATE_TRUNC DAY DAY_OF_WEEK DISTANCE_KM ENDS_WITH EXP FLOOR GREATEST HASH HOUR
        IN_NETWORK IP_PREFIX ISNONZERO ISNULL ISZERO IS_PRIVATE LEAST LENGTH LOG LOG2 LOWER LTRIM MD5 MINUTE MONTH
        NULL2ZERO NULLIF REGEXP_EXTRACT REGEXP_LIKE REGEXP_REPLACE REPLACE ROUND RTRIM SECOND SHA256 SIN SPLIT_PART SQRT
        STARTS_WITH STRPOS SUBSTRING TAN TO_DECIMAL TO_DOUBLE TO_FLOAT TO_INTEGER TO_STRING TRIM TRUNC UPPER YEAR
    """,
    "aggregates": "AVG COUNT FIRST HISTOGRAM INCREASE LAG LAST MAX MIN QUANTILE RATE STDDEV SUM SUMC TOPK",
    "modes": "CONFLATE SYNC",
}

RESERVED = {kind: frozenset(names.split()) for kind, names in _NAMES.items()}

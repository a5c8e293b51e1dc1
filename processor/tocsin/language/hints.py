"""This module finds the hint for a word that the language doesn't have.

A hint offers only what means the same. A word of another language is looked up in a table, and any other is compared
by its spelling only as far as a slip of the fingers goes.
"""

import re
from collections.abc import Iterable, Mapping

Hints = Mapping[str, str | None]
"""This maps other languages' words to their hints. None is for a word that only looks like one of this language's."""

_SHORTEST_FREE = 5
"""In a word shorter than this, another letter or one more makes another word, as `mode` does of `mod`."""


def _table(hints: Hints) -> Hints:
    return {word.upper(): hint for words, hint in hints.items() for word in words.split()}


def _renamed(**names: str) -> Hints:
    return {words: f"write {name}" for name, words in names.items()}


FUNCTIONS = _table(
    {
        **_renamed(
            AVG="mean average",
            ARG_MAX="max_by",
            ARG_MIN="min_by",
            Ceil="ceiling",
            COALESCE="ifnull nvl",
            contains="string_contains stringcontains",
            distance_km="geo_distance",
            FIRST="earliest",
            GREATEST="clamp_min",
            in_network="cidrmatch cidr_match ipv4_is_in_range",
            is_private="ipv4_is_private",
            LAST="latest",
            LEAST="clamp_max",
            Length="len char_length character_length strlen array_length cardinality size",
            lower="lcase tolower lowercase",
            mod="fmod modulo",
            regexp_like="regexp_matches regexp_contains rlike",
            sign="sgn signum",
            split="string_split str_split string_to_array",
            STDDEV="stddev_samp stddev_sample stdev",
            strpos="instr",
            substring="substr",
            to_decimal="to_number",
            to_integer="int to_int toint tolong to_bigint",
            to_string="str string to_varchar",
            trunc="truncate",
            upper="ucase toupper uppercase",
        ),
        **{
            f"{name}_over_time": f"write {name.upper()}(x : 5m)"
            for name in ("avg", "min", "max", "sum", "count", "last")
        },
        "quantile_over_time quantile_cont percentile percentile_cont": "write QUANTILE(x, 0.99 : 5m)",
        "count_distinct countdistinct dcount distinct_count": "write COUNT(DISTINCT x : 5m)",
        "variance var_samp": "write STDDEV(x : 5m) ^ 2",
        "stddev_pop stddevp stddev_over_time": "there is only STDDEV, which is of a sample and not of a population",
        "irate": "write RATE(x : 2), which takes a counter's last two records",
        "delta": "write LAST(x : 5m) - FIRST(x : 5m)",
        "idelta": "write x - LAG(x : 1)",
        "deriv": "write SLOPE(x : 5m)",
        "regr_slope": "SLOPE(x : 5m) is the slope of x over time, per second",
        "predict_linear": "write PREDICT(x, 4h : 1h)",
        "absent absent_over_time": "put a rule with WHEN expired on an INDEX that has a TTL",
        "lead": "a later record has yet to come: look back from it with LAG(x : 1)",
        "pow power": "write x ^ y",
        "log1p": "write ln(1 + x)",
        "if iif iff": "write CASE WHEN condition THEN a ELSE b END",
        "cast try_cast convert": "convert with to_integer, to_double, to_decimal, to_string or to_timestamp",
        "left": "write substring(text, 1, n)",
        "right": "write substring(text, -n)",
        "position locate charindex": "write strpos(text, part), with the text first",
        "split_index splitindex": "write split(text, separator)[n], which counts from 0",
        "count_char": "write count_substrings(text, part)",
        "any array_contains has map_contains_key": "write 'admin' IN groups or 'key' IN labels",
        "element_at": "write labels['key'], or groups[0] for the first item",
        "date_format format_timestamp timestamptostring to_char": "write strftime(time, '%Y-%m-%d %H:%M:%S')",
        "strptime parse_timestamp stringtotimestamp": "write to_timestamp(text, '%Y-%m-%d %H:%M:%S')",
        "from_unixtime to_timestamp_ltz": "write to_timestamp(n, 's') or to_timestamp(n, 'ms')",
        "unix_timestamp epoch": "to_integer(time) gives milliseconds, and to_double(time) / 1000 seconds",
        "date to_date": "write date_trunc('day', time)",
        "datediff date_diff timestampdiff": "one time minus another is seconds: write (b - a) / 1h for hours",
        "dateadd date_add date_sub timestampadd": "write time + 5m or time - 5m",
        "extract date_part datepart": "write year(time), hour(time) or the like",
        "dayofweek weekday dow isodow": "day_of_week(time) counts from 1 for Monday to 7 for Sunday",
        "dayofmonth day_of_month": "write day(time)",
        "now current_timestamp getdate": "a plan has no clock, so that a replay agrees with it: use the record's time",
        "tumble hop": "write GROUP BY ... EVERY 1m",
        "isnotnull": "write x IS NOT NULL",
        "days months years hours minutes seconds substring_index regexp_extract_all strip": None,
    }
)

_TYPE_NAMES = _table(
    _renamed(
        BIGINT="long int64 sint64 bigserial",
        BOOLEAN="bool",
        DECIMAL="numeric number money",
        DOUBLE="float8 float64",
        FLOAT="real float4 float32",
        INTEGER="int int2 int4 int16 int32 sint32 smallint short serial",
        STRING="text str varchar nvarchar char uuid",
        TIMESTAMP="datetime timestamptz timestamp_ltz date",
        UINT="uint32 uinteger",
    )
)

TYPES = _table(
    {
        **_TYPE_NAMES,
        **{f"{word}[]": f"{hint}[]" for word, hint in _TYPE_NAMES.items()},
        "list array map[]": "write STRING[] or the like for a list, or EXPLODE an array of objects",
        "struct row object": "declare each of its fields, with a PATH such as 'a.b'",
        "uint64 ubigint": "write DECIMAL, or BIGINT if the numbers stay under 2^63",
        "bytes": None,
    }
)

KEYWORDS = _table(
    {
        "mod": "write a % b",
        "div": "write trunc(a / b)",
        "regexp rlike matches": "write regexp_like(text, pattern)",
        "contains": "write contains(text, part)",
        "startswith": "write starts_with(text, part)",
        "endswith": "write ends_with(text, part)",
        "isnull": "write IS NULL",
        "notnull": "write IS NOT NULL",
        "xor": "write (a) != (b)",
        "unless": "write AND NOT",
        "emit": "a SELECT always emits its changes: leave this out",
        "order": "a stream comes in order of time; REORDER on its DECLARE waits for late records",
    }
)

GROUP_CLAUSES = _table(
    {
        "window tumbling tumble": "write GROUP BY ... EVERY 1m, or EVERY 1m OVER 5m for windows that overlap",
        "hopping hop size advance slide": "write EVERY 1m OVER 5m for a window of 5m that ends each minute",
        "at time timezone tz": "write EVERY 1d ZONE 'Europe/Berlin'",
        "day days week weeks month months year years": "write EVERY 1d, 1w, 1mo or 12mo",
    }
)

UNITS = _table(
    {
        "sec secs second seconds": "write 's'",
        "milli millis millisecond milliseconds": "write 'ms'",
        "µs micro micros microsecond microseconds": "write 'us'",
        "nano nanos nanosecond nanoseconds": "write 'ns'",
        "day days": "write 'd'",
    }
)


def hint_for_word(word: str, known: Iterable[str], others: Hints | None = None) -> str | None:
    """Returns the hint for a word that is none of the `known` ones, or None if nothing surely means the same."""
    if others and word.upper() in others:
        return others[word.upper()]
    meant = {name for name in known if _is_slip(_letters(word), _letters(name))}
    return f"did you mean {meant.pop()}?" if len(meant) == 1 else None


def _letters(word: str) -> str:
    return word.upper().replace("_", "")


def _is_slip(written: str, meant: str) -> bool:
    """Returns whether one slip turns a word into what was written: a letter swapped, doubled, lost, added or changed.

    Digits are no slip, as in `sha1`. Nor is another first letter, as in `asin` and `irate`.
    """
    if written == meant:
        return True
    if (
        len(written) < 3
        or not meant
        or written[0] != meant[0]
        or re.findall(r"\d", written) != re.findall(r"\d", meant)
    ):
        return False
    at = next(
        (n for n, (a, b) in enumerate(zip(written, meant, strict=False)) if a != b), min(len(written), len(meant))
    )
    before, found, wanted = meant[at - 1], written[at:], meant[at:]
    if found in (wanted[1::-1] + wanted[2:], before + wanted, wanted[1:]):
        return True
    return len(meant) >= _SHORTEST_FREE and found[1:] in (wanted, wanted[1:])

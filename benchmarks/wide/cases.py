"""The rows of the wide table: a small plan or query for each thing that Tocsin can do.

Every plan has a rule that reads what it computes, or else nothing would be computed. Except among the outputs, those
rules seldom or never fire.
"""

from collections.abc import Iterator
from typing import NamedTuple

BACKTEST, EMBEDDED, RUN, QUERY, SERVER = "backtest", "run --input", "run", "query", "server"
RIEMANN = "riemann"

FIELDS = {
    "k": "STRING KEY",
    "ts": "TIMESTAMP",
    "f": "DOUBLE",
    "n": "BIGINT",
    "d": "DECIMAL",
    "t": "STRING",
    "g": "STRING",
    "ip": "STRING",
    "url": "STRING",
    "gappy": "DOUBLE",
}
"""A plan declares the key, the time, and those of the others that it names."""

_DECLARE = "DECLARE {fields} STREAM s TOPIC '{topic}' TIME ts"
_NUMBER, _TEXT, _NULL = "x < -1e15", "x = 'never'", "x IS NULL"
"""Conditions that never hold."""


class Sending(NamedTuple):
    """How Riemann's clients send their events."""

    clients: int
    events_a_frame: int
    is_ahead: bool
    """Whether a client sends on without waiting for an acknowledgement."""


class Case(NamedTuple):
    family: str
    name: str
    text: str
    """A plan's statements about the stream `s`, or a query."""
    through: tuple[str, ...] = (BACKTEST,)
    form: str = ""
    """How the input is written. By default that is Parquet in a file, and JSON in a topic."""
    declare: str = _DECLARE
    options: tuple[str, ...] = ()
    most: int | None = None
    """The largest input, for what is too slow by nature to take more."""
    sending: Sending | None = None


def _judged(expression: str, clauses: str = "FROM s", never: str = _NUMBER) -> str:
    return f"SELECT {expression} AS x STREAM result {clauses}\nRULE r ON result WHEN {never} DO ALERT 'log'\n"


def _sequence(*steps: str, clauses: str = "WITHIN 5m") -> str:
    return f"SEQUENCE found ON s {clauses} STEP {' STEP '.join(steps)}\nRULE r ON found WHEN a.f < 0 DO ALERT 'log'\n"


_PLAIN = "RULE r ON s WHEN f < 0 DO ALERT 'log'"
_EVERY_TYPE = "RULE r ON s WHEN f < 0 OR n < 0 OR d < 0 OR t = 'never' DO ALERT 'log'"
_INDEX = "INDEX live ON s TTL 1h\n"

_TYPES = {"f": "floats", "n": "whole numbers", "d": "decimals", "t": "text"}
_RECORDS, _TIME, _PERIOD, _LIVE = "window of records", "time window", "period", "live group"
_WINDOWS = {_RECORDS: " : 20", _TIME: " : 5m"}
_ANYWHERE, _ORDERED, _GROUPS = (*_WINDOWS, _PERIOD, _LIVE), (*_WINDOWS, _PERIOD), (_PERIOD, _LIVE)

# Each has the fields that it takes, and the places where it is allowed.
_AGGREGATES = {
    "MIN({})": ("fndt", _ANYWHERE),
    "MAX({})": ("f", _ANYWHERE),
    "SUM({})": ("fnd", _ANYWHERE),
    "AVG({})": ("fnd", _ANYWHERE),
    "COUNT({})": ("ft", _ANYWHERE),
    "COUNT_IF({} > 50)": ("f", _ANYWHERE),
    "STDDEV({})": ("fnd", _ANYWHERE),
    "FIRST({})": ("f", _ORDERED),
    "LAST({})": ("fndt", _ORDERED),
    "LAG({})": ("fndt", (_RECORDS,)),
    "INCREASE({})": ("fnd", _ORDERED),
    "RATE({})": ("fn", _ORDERED),
    "COUNT(DISTINCT {})": ("fndt", _ANYWHERE),
    "QUANTILE({}, 0.9)": ("fnd", _ANYWHERE),
    "MEDIAN({})": ("f", _ANYWHERE),
    "EWMA({})": ("fn", tuple(_WINDOWS)),
    "SLOPE({})": ("fn", _ORDERED),
    "PREDICT({}, 4h)": ("f", _ORDERED),
    "CHANGES({})": ("fnd", _ORDERED),
    "ARG_MAX({}, f)": ("nt", _ANYWHERE),
    "ARG_MIN({}, n)": ("f", _ANYWHERE),
    "HISTOGRAM_QUANTILE(0.5, CASE WHEN f < 40 THEN 1 WHEN f < 60 THEN 2 END, {})": ("n", _ANYWHERE),
    "TOPK({}, 3)": ("nt", _GROUPS),
    "HISTOGRAM({}, 10, 50, 90)": ("fn", _GROUPS),
}


def _aggregates() -> Iterator[Case]:
    for pattern, (fields, places) in _AGGREGATES.items():
        for field in fields:
            call = pattern.format(field)
            value = "x[0]" if places == _GROUPS else "x"
            never = f"{value} = 'never'" if field == "t" and "COUNT" not in call else f"{value} < -1e15"
            for place in places:
                if place in _WINDOWS:
                    text = _judged(f"{call[:-1]}{_WINDOWS[place]})", never=never)
                elif place == _PERIOD:
                    text = _judged(call, "FROM s GROUP BY k EVERY 5m", never)
                else:
                    text = _INDEX + _judged(call, "FROM live GROUP BY g", never)
                yield Case(place, f"{pattern.format('x')} of {_TYPES[field]}", text)


def _expressions(family: str, never: str, *expressions: str) -> list[Case]:
    return [Case(family, expression, _judged(expression, never=never)) for expression in expressions]


_EXPRESSIONS = [
    *_expressions("arithmetic", _NUMBER, "f * 1.8 + 32 / (f + 1)", "n * 3 - n ^ 2", "d * 1.2 + d / 3", "gappy * 2"),
    *_expressions("arithmetic", _NUMBER, "(ts + 5) - ts", "CASE WHEN f > 50 THEN n WHEN f > 9 THEN 2 ELSE 0 END"),
    *_expressions("comparison", _NULL, "t IN ('item-1', 'item-7', 'item-9')", "url LIKE '/api/%/7_'", "t < g"),
    *_expressions("arithmetic", _NUMBER, "n % 7 + f % 2.5", "f * 2 AS twice, twice * twice"),
    *_expressions("comparison", _NULL, "url ILIKE '/API/%/7!_' ESCAPE '!'"),
    Case("comparison", "n IN a LET of 1,000", f"LET L = {tuple(range(1000))}\n" + _judged("n IN ?L", never=_NULL)),
    *_expressions("choice", _NUMBER, "COALESCE(gappy, NULLIF(f, 1), 0)", "GREATEST(f, gappy, 5) + isnull(gappy)"),
    *_expressions("conversion", _NUMBER, "to_integer(f) + to_double(n)", "to_decimal(f)"),
    *_expressions("conversion", _TEXT, "to_string(f)"),
    *_expressions("maths", _NUMBER, "Sqrt(f) + log(f + 1) + sin(f)", "Abs(f) + round(f) + Floor(f)", "round(d)"),
    *_expressions("text", _TEXT, "t + g", "upper(trim(t))", "substring(url, 2, 5)", "split_part(url, '/', 3)"),
    *_expressions("text", _TEXT, "replace(url, 'api', 'v2')", "concat(t, '-', n)"),
    *_expressions("maths", _NUMBER, "round(f, 2)", "mod(n, 7)"),
    *_expressions("text", _NULL, "contains(url, 'cart') OR starts_with(t, 'x')", "Length(url) > strpos(url, '7')"),
    *_expressions("pattern", _NULL, r"regexp_like(url, '^/api/\w+/7')"),
    *_expressions("pattern", _TEXT, r"regexp_extract(url, '^/api/(\w+)', 1)", r"regexp_replace(url, '\d+', 'N')"),
    *_expressions("time", _NUMBER, "hour(ts) + day_of_week(ts)", "hour(ts, 'Europe/Paris')"),
    *_expressions("time", _NULL, "date_trunc('day', ts)", "strftime(ts, '%F')", "to_timestamp(n)"),
    *_expressions("address", _NULL, "in_network(ip, '10.1.0.0/16')", "is_private(ip)"),
    *_expressions("address", _TEXT, "ip_prefix(ip, 24)"),
    *_expressions("place", _NUMBER, "distance_km(f / 2, f, 48.8, 2.3)"),
    *_expressions("hash", _NUMBER, "hash(url, 16)"),
    *_expressions("hash", _TEXT, "sha256(url)"),
]

_BOTH = (BACKTEST, RUN)
_HALVES = "SELECT f STREAM low FROM s WHERE n < 500\nSELECT f AS other STREAM high FROM s WHERE n >= 500\n"


def _table(fields: str, name: str) -> str:
    return f"DECLARE {fields}, amount BIGINT TABLE {name} FILE '{name}.csv'\n"


def _joined(kind: str, field: str, within: str) -> str:
    """Each record is on one of the two sides."""
    item = "1 AS one" if field == "one" else field
    sides = f"SELECT {item}, f STREAM a FROM s WHERE n < 500\nSELECT {item}, f STREAM b FROM s WHERE n >= 500\n"
    return sides + _judged("a.f - b.f", f"FROM a {kind} b ON a.{field} = b.{field} WITHIN {within}")


def _rules(count: int, condition: str) -> str:
    return "".join(f"RULE r{n} ON s WHEN {condition.format(n=1000 + n)} DO ALERT 'log'\n" for n in range(count))


_OPERATORS = [
    Case("operator", "one threshold", _PLAIN, (BACKTEST, EMBEDDED, RUN)),
    Case("operator", "WHERE", _judged("f", "FROM s WHERE n < 500 AND t != 'item-3'")),
    Case("operator", "a window of 10,000 records", _judged("AVG(f : 10000)")),
    Case("operator", "a time window of a day", _judged("AVG(f : 1d)"), _BOTH),
    Case("operator", "a window with NULLs", _judged("AVG(gappy : 20)")),
    Case("operator", "a time window with an OFFSET", _judged("AVG(f : 5m OFFSET 10m)"), _BOTH),
    Case("operator", "a time window with OFFSET 1", _judged("AVG(f : 5m OFFSET 1)")),
    Case("operator", "a window of records with OFFSET 1", _judged("AVG(f : 20 OFFSET 1)")),
    Case("operator", "a time window with FULL", _judged("AVG(f : 5m FULL)")),
    Case("operator", "a time window with a FILTER", _judged("AVG(f : 5m) FILTER (WHERE n < 500)")),
    Case("operator", "a period with a FILTER", _judged("AVG(f) FILTER (WHERE n < 500)", "FROM s GROUP BY k EVERY 5m")),
    Case("operator", "PARTITION BY", _judged("COUNT(* : 5m)", "FROM s PARTITION BY t"), _BOTH),
    Case("operator", "PARTITION BY many keys", _judged("COUNT(* : 5m)", "FROM s PARTITION BY url")),
    Case("operator", "GROUP BY another key", _judged("SUM(n)", "FROM s GROUP BY t, g EVERY 1m"), _BOTH),
    Case("operator", "a large COUNT(DISTINCT)", _judged("COUNT(DISTINCT url)", "FROM s GROUP BY g EVERY 1h"), _BOTH),
    Case("operator", "long sessions", _judged("SUM(n)", "FROM s GROUP BY k SESSION 1m")),
    Case("operator", "short sessions", _judged("SUM(n)", "FROM s GROUP BY k SESSION 10s"), _BOTH),
    Case("operator", "sessions of many keys", _judged("SUM(n)", "FROM s GROUP BY url SESSION 1m")),
    Case("operator", "sessions with a sketch", _judged("COUNT(DISTINCT n)", "FROM s GROUP BY k SESSION 1m")),
    Case("operator", "ROLLUP", _judged("SUM(n)", "FROM s GROUP BY ROLLUP(g, t) EVERY 10m")),
    Case("operator", "EVERY", _judged("SUM(n)", "FROM s GROUP BY g EVERY 1m")),
    Case("operator", "EVERY with OVER", _judged("SUM(n)", "FROM s GROUP BY g EVERY 1m OVER 1h")),
    Case("operator", "OVER with a sketch", _judged("COUNT(DISTINCT t)", "FROM s GROUP BY g EVERY 1m OVER 5m")),
    Case("operator", "EVERY with ZONE", _judged("SUM(n)", "FROM s GROUP BY g EVERY 1h ZONE 'Europe/Berlin'")),
    Case("operator", "FILL and HAVING", _judged("SUM(n)", "FROM s GROUP BY g EVERY 1m FILL 1h HAVING COUNT(*) > 1")),
    Case("operator", "UNION", _HALVES + _judged("COALESCE(f, other)", "FROM low UNION high")),
    Case("operator", "a pair", _HALVES + _judged("f - other", "FROM low + high")),
    Case("operator", "JOIN by the key", _joined("JOIN", "k", "20s"), _BOTH),
    Case("operator", "JOIN by another key", _joined("JOIN", "t", "4s"), _BOTH),
    Case("operator", "JOIN of a hot key", _joined("JOIN", "one", "20ms")),
    Case("operator", "LEFT JOIN", _joined("LEFT JOIN", "k", "20s")),
    Case("operator", "LEFT JOIN of keys that come once", _joined("LEFT JOIN", "url", "20s")),
    Case("operator", "INDEX", _INDEX + "RULE r ON live WHEN expired AND f < 0 DO ALERT 'log'", _BOTH),
    Case(
        "operator",
        "INDEX with EXPECT",
        _table("k STRING KEY", "roster")
        + "INDEX live ON s TTL 1h EXPECT roster\nRULE r ON live WHEN f < 0 DO ALERT 'log'",
    ),
    Case("operator", "live group of the silent", _INDEX + _judged("COUNT_IF(expired)", "FROM live GROUP BY g")),
    Case(
        "operator",
        "DUMP through a new key",
        "SELECT f STREAM by_t FROM s PARTITION BY t\nRULE r ON by_t WHEN f < 0 DO DUMP -20 TO 1 OF s",
    ),
    Case("operator", "INDEX that expires", "INDEX live ON s TTL 10s\nRULE r ON live WHEN f < 0 DO ALERT 'log'"),
    Case("operator", "SEQUENCE", _sequence("a WHEN n < 100", "b WHEN n > 900 AND g = a.g", "c WHEN f < 1"), _BOTH),
    Case("operator", "SEQUENCE that repeats a step", _sequence("a{5} WHEN n < 500", "b WHEN t = a.t")),
    Case("operator", "SEQUENCE that ends with NOT", _sequence("a WHEN n < 100", "NOT b WHEN n > 900")),
    Case("operator", "SEQUENCE of storms", _sequence("a WHEN TRUE", "b WHEN url = a.url", clauses="BY g WITHIN 1h")),
    Case("operator", "FORGET AFTER", _judged("AVG(f : 20)", "FROM s FORGET AFTER 10s")),
    Case(
        "operator", "LOOKUP by key", _table("item STRING KEY", "items") + _judged("amount", "FROM s LOOKUP items ON t")
    ),
    Case(
        "operator",
        "LOOKUP by prefix",
        _table("network STRING KEY", "networks") + _judged("amount", "FROM s LOOKUP networks ON ip"),
    ),
    Case(
        "operator",
        "LOOKUP by range",
        _table("band STRING KEY, low BIGINT, high BIGINT", "bands")
        + _judged("amount", "FROM s LOOKUP bands ON n BETWEEN bands.low AND bands.high"),
    ),
    Case("operator", "REORDER", _PLAIN, declare=_DECLARE + " REORDER 10s"),
    Case("operator", "records out of order", _judged("AVG(f : 5m)"), form="disordered", options=("--order", "file")),
    Case("operator", "sorting a file", _PLAIN, form="disordered"),
    Case("rule", "FOR", "RULE r ON s WHEN f > 50 FOR 5m DO ALERT 'log'"),
    Case("rule", "UNTIL with FOR", "RULE r ON s WHEN f > 99.9 UNTIL f < 50 FOR 1m DO ALERT 'log'"),
    Case("rule", "THROTTLE", "RULE r ON s WHEN f > 50 EACH THROTTLE 1d DO ALERT 'log'"),
    Case(
        "rule",
        "a variable that feeds back",
        "VAR v = 0.0\nRULE follow ON s WHEN f >= 0 DO SET ?v = ?v * 0.9 + f\nRULE r ON s WHEN ?v < 0 DO ALERT 'log'",
        _BOTH,
    ),
    Case(
        "rule",
        "a variable of text",
        "VAR v = ''\nRULE follow ON s WHEN t != ?v DO SET ?v = t\nRULE r ON s WHEN ?v = 'never' DO ALERT 'log'",
    ),
    Case("rule", "100 thresholds", _rules(100, "f > {n}")),
    Case("rule", "100 conditions", _rules(100, "f * 2 + n > {n} * 2 AND t != 'item-{n}'")),
    Case("rule", "2,000 thresholds", _rules(2000, "f > {n}")),
]


def _signal(name: str, statements: str, value: str = "result[0]") -> Case:
    text = f"{statements}\nRULE r ON result WHEN {value} < -1e15 DO ALERT 'log'"
    return Case("signal", name, text, declare="DECLARE {fields} STREAM s, 1/100 TOPIC '{topic}' TIME ts")


_SIGNALS = [
    _signal(
        "a delay and a join", "SELECT f STREAM a FROM s\nSELECT result[0] - result[1] STREAM result FROM a + (a > 3)"
    ),
    _signal("a reducer of floats", "SELECT f STREAM a FROM s\nSELECT * STREAM result FROM AVG(a@(1, 25))"),
    _signal("a reducer of rationals", "SELECT n STREAM a FROM s\nSELECT * STREAM result FROM AVG(a@(1, 25))"),
    _signal(
        "a sum of products",
        "SELECT f STREAM a FROM s\nSELECT a[_] * a[_] STREAM b FROM a@(1, 25)\nSELECT * STREAM result FROM SUMC(b)",
    ),
    _signal(
        "interleaving", "SELECT f STREAM a FROM s\nSELECT f * 2 STREAM b FROM s\nSELECT * STREAM result FROM a # b"
    ),
    _signal("slowing down", "SELECT f STREAM a FROM s\nSELECT * STREAM result FROM a - 1/10"),
]

_NESTED = "DECLARE k STRING KEY, ts TIMESTAMP, f DOUBLE PATH 'inner.values[0]' STREAM s TOPIC '{topic}' TIME ts"
_LOCAL = (
    "DECLARE k STRING KEY, ts TIMESTAMP ZONE 'Europe/Berlin', f DOUBLE, n BIGINT, d DECIMAL, t STRING "
    "STREAM s TOPIC '{topic}' TIME ts"
)
_FORMATTED = _LOCAL.replace("ZONE", "FORMAT '%d/%m/%Y %H:%M:%S.%f' ZONE")
_LISTS = [
    Case("list", f"{name}, {form}", text, through, f"{form} with lists", _DECLARE.replace("}", "}, " + field, 1))
    for form, through in (("parquet", (BACKTEST,)), ("json", _BOTH))
    for name, field, text in (
        ("IN a list", "tags STRING[]", _judged("t IN tags", never=_NULL)),
        ("a list of floats", "loads DOUBLE[]", _judged("array_max(loads) + loads[0]")),
        ("a map's entry", "labels MAP", _judged("labels['group']", never=_TEXT)),
        ("a shuffled map", "labels MAP", _judged("length(LAG(labels : 1))", "FROM s PARTITION BY t")),
    )
]

_PROTOBUF = "DECLARE {fields} STREAM s TOPIC '{topic}' FORMAT PROTOBUF TIME ts"
_FORMATS = [
    *(Case("format", form, _EVERY_TYPE, form=form) for form in ("parquet", "csv", "csv.gz", "avro container")),
    *(Case("format", form, _EVERY_TYPE, form=form) for form in ("orc", "feather", "kcat", "avro container, snappy")),
    *(Case("format", form, _EVERY_TYPE, form=form) for form in ("json.zst", "csv.bz2", "csv.xz")),
    *(Case("format", f, _EVERY_TYPE, form=f) for f in ("parquet in hourly folders", "parquet in folders that overlap")),
    Case("format", "json", _EVERY_TYPE, (BACKTEST, EMBEDDED, RUN), "json"),
    Case("format", "json, times as text", _EVERY_TYPE, _BOTH, "json with text times"),
    Case("format", "json, ZONE", _EVERY_TYPE, _BOTH, "json with local times", _LOCAL),
    Case("format", "csv, FORMAT and ZONE", _EVERY_TYPE, form="csv with local times", declare=_FORMATTED),
    Case("format", "json, PATH", _PLAIN, _BOTH, "nested json", _NESTED),
    Case(
        "format",
        "json, EXPLODE",
        _PLAIN,
        _BOTH,
        "nested json",
        "DECLARE {fields} STREAM s TOPIC '{topic}' EXPLODE 'items' TIME ts",
    ),
    Case(
        "format", "avro", _EVERY_TYPE, (RUN,), "avro", "DECLARE {fields} STREAM s TOPIC '{topic}' FORMAT AVRO TIME ts"
    ),
    Case("format", "protobuf", _EVERY_TYPE, (RUN,), "protobuf", _PROTOBUF),
]

_OFTEN = "RULE r ON s WHEN f > 99 "
_COPY = "SELECT f, n, d, t STREAM result FROM s"
_OUTPUTS = [
    Case("output", "1% fire", _OFTEN + "EACH DO ALERT 'log' MESSAGE '{k} is at {f}'", (BACKTEST, EMBEDDED, RUN)),
    Case("output", "all fire", "RULE r ON s WHEN f >= 0 EACH DO ALERT 'log'"),
    Case("output", "1% open an episode", _OFTEN + "DO ALERT 'log'"),
    Case(
        "output",
        "1% fire, masked",
        _OFTEN + "EACH DO ALERT 'log'",
        declare="DECLARE k STRING KEY MASK, ts TIMESTAMP, f DOUBLE STREAM s TOPIC '{topic}' TIME ts",
    ),
    Case("output", "1% go to a webhook", _OFTEN + "EACH DO ALERT 'hook'", (EMBEDDED,)),
    Case("output", "1% go to a Kafka sink", _OFTEN + "EACH DO ALERT 'topic'", (RUN,)),
    Case("output", "1% run a command", _OFTEN + "DO SYSTEM 'true'", (EMBEDDED,), most=50_000),
    Case("output", "0.1% dump", "RULE r ON s WHEN f > 99.9 DO ALERT 'log', DUMP -60 TO 30", _BOTH),
    Case("output", "0.1% dump, by time", "RULE r ON s WHEN f > 99.9 DO ALERT 'log', DUMP -10m TO 5m"),
    Case("output", "all dump the last hour", "RULE r ON s WHEN f >= 0 DO DUMP -1h TO 1"),
    Case("output", "INTO TOPIC", _COPY + " INTO TOPIC '{app}.output'", (RUN,)),
    Case("output", "INTO TOPIC as Avro", _COPY + " INTO TOPIC '{app}.output' FORMAT AVRO", (RUN,)),
    Case("output", "INTO TOPIC as Protobuf", _COPY + " INTO TOPIC '{app}.output' FORMAT PROTOBUF", (RUN,)),
    Case("output", "--streams", _COPY, options=("--streams",)),
    Case("output", "--report", "RULE r ON s WHEN f > 99.9 DO ALERT 'log'", options=("--report", "report.html")),
    Case(
        "output",
        "--sweep of 10",
        "LET HOT = 70\nRULE r ON s WHEN AVG(f : 20) > ?HOT DO ALERT 'log'",
        options=("--sweep", "HOT=" + ",".join(map(str, range(70, 80)))),
    ),
]

QUERIED_PLAN = "INDEX latest ON s BY url TTL NONE\n"
"""Every record has a URL of its own, so the index has a row for each."""

_QUERIES = [
    Case("query", name, text, (QUERY, SERVER))
    for name, text in {
        "every row": "SELECT * FROM latest",
        "one key": "SELECT * FROM latest WHERE url = '/api/cart/0'",
        "a filter": "SELECT url, f FROM latest WHERE f > 99 AND t LIKE 'item-1%'",
        "ORDER BY with LIMIT": "SELECT url, f FROM latest ORDER BY f DESC LIMIT 10",
        "GROUP BY": "SELECT g, COUNT(*), AVG(f), MAX(d), COUNT(DISTINCT t) FROM latest GROUP BY g",
    }.items()
]

_RIEMANN = [
    Case("events", "one a frame, each awaited", "", (RIEMANN,), most=5000, sending=Sending(1, 1, False)),
    Case("events", "one a frame, each awaited, 50 clients", "", (RIEMANN,), sending=Sending(50, 1, False)),
    Case("events", "one a frame, sent ahead", "", (RIEMANN,), sending=Sending(1, 1, True)),
    Case("events", "100 a frame, each awaited, 4 clients", "", (RIEMANN,), sending=Sending(4, 100, False)),
    Case("search", "every event", "true", (RIEMANN,)),
    Case("search", "one key", 'url = "/api/cart/0"', (RIEMANN,)),
    Case("search", "a filter", 'f > 99 and t =~ "item-1%"', (RIEMANN,)),
]

CASES = [*_OPERATORS, *_aggregates(), *_EXPRESSIONS, *_LISTS, *_SIGNALS, *_FORMATS, *_OUTPUTS, *_QUERIES, *_RIEMANN]

"""Plans to start from, and changes that mostly leave them grammatical, so that they get past the parser."""

import re
from functools import cache
from random import Random

from tests.reference import random_chains
from tests.reference.random_plans import random_plan
from tests.reference.random_signals import RandomSignals
from tests.reference.text import render
from tests.support.command import ROOT
from tests.support.driver import built_in
from tocsin.plugin import Type

SEQUEL = "\f"
"""What follows this is a stored rule, a query or a silence's condition."""

_EVERY_TYPE = """LET N = 3 LET W = 5s LET T = 'a' VAR C = 0 VAR M: DECIMAL = 0.10 VAR Q: RATIONAL = 1
DECLARE k STRING[4] KEY, ts TIMESTAMP, n BIGINT, x DOUBLE, d DECIMAL, q RATIONAL, b BOOLEAN,
w STRING[2] DEFAULT 'a', a INTEGER[3], y BYTE PATH 'p.q[0]', g STRING[], h DECIMAL[], m MAP STREAM s TOPIC 't' TIME ts
DECLARE w STRING KEY, lo BIGINT, hi DECIMAL, u TIMESTAMP TABLE r TOPIC 'r'
"""
_USES = [
    "SELECT n + d AS e, upper(w) AS f, a[_] * q STREAM o FROM s LOOKUP r ON w WHERE x > 0 INTO TOPIC 'o'",
    "SELECT SUM(d : ?N) AS e, AVG(q : ?W) AS f, LAG(w : 1) STREAM o FROM s PARTITION BY b, ts FORGET AFTER 1m",
    "SELECT SUM(d) AS e, TOPK(w, 2) AS f, QUANTILE(x, 0.5), COUNT(DISTINCT q) STREAM o FROM s GROUP BY w EVERY 1s",
    "SELECT m[w] AS e, g[n] AS f, LAG(m : 1), array_sum(h) STREAM o FROM s WHERE w IN g OR x NOT IN h PARTITION BY f",
    "SELECT LAST(g) AS e, FIRST(m)['a'] AS f, COUNT(h) STREAM o FROM s WHERE 'a' IN m GROUP BY k EVERY 1s",
    "LET L = (1, 2) SELECT n % d AS e, round(e, n) AS f, MAX(f + e : 2) STREAM o FROM s WHERE e IN ?L OR w ILIKE w",
    "SELECT concat(q, ts) AS e, strftime(to_timestamp(x), w) STREAM o FROM s WHERE e LIKE w ESCAPE ?T PARTITION BY e",
    "SELECT SUM(d : ?W OFFSET 2s) FILTER (WHERE b) AS e, AVG(q : 2 OFFSET 1), COUNT_IF(n : 1s FULL) STREAM o FROM s",
    "SELECT EWMA(x : ?W) AS e, PREDICT(n, 1h : 3), CHANGES(g : 2), ARG_MAX(m, d : 1s), MEDIAN(n : 2) STREAM o FROM s",
    "RULE z ON s WHEN SLOPE(x : 1s OFFSET 1 FULL) > LAG(n : 1) FILTER (WHERE x > 0) FOR 1s DO ALERT 'log'",
    "SELECT HISTOGRAM_QUANTILE(0.5, w, x) AS e, ARG_MIN(q, ts) STREAM o FROM s GROUP BY b EVERY 1s OVER 2s HAVING e",
    "SELECT CHANGES(d) AS e, MEDIAN(x) FILTER (WHERE n > 0) STREAM o FROM s GROUP BY w SESSION 2s GRACE 1s MAX 1m",
    "SELECT COUNT_IF(b) AS e, SLOPE(n) STREAM o FROM s GROUP BY w EVERY 1d ZONE 'Europe/Paris' FILL 2d HAVING e < 2",
    "SEQUENCE o ON s BY w WITHIN ?W STEP e{2} WHEN b STEP NOT f WHEN n > e.n STEP j WHEN d != e.d STEP NOT l WHEN x",
    "SEQUENCE o ON s WITHIN 1m STEP e WHEN n STEP f WHEN e.q < q RULE z ON o WHEN f.b DO DUMP -2 TO 1 OF s",
    "SELECT n AS e, d AS f STREAM j FROM s SELECT x, f STREAM o FROM s LEFT JOIN j ON s.n = j.e WITHIN 2s GRACE 1s",
    "INDEX i ON s BY w TTL 1s EXPECT r SELECT COUNT(*) AS e, ARG_MAX(w, n) STREAM o FROM i WHERE expired GROUP BY b",
    f"INDEX i ON s{SEQUEL}RULE z ON s WHEN COUNT_IF(b : 1s OFFSET 1s) < EWMA(n : 2) FILTER (WHERE b) DO ALERT 'log'",
    f"INDEX i ON s{SEQUEL}SELECT b, ARG_MIN(k, x) FILTER (WHERE n % 2), MEDIAN(x), COUNT_IF(d) FROM i GROUP BY b",
    "RULE z ON s WHEN mod(q, n) DO ALERT 'log' MESSAGE '{x:.1f} {d:,} {q:.0%} {n:+05d}'",
    "RULE z ON s WHEN length(g) OR h[-1] IN h DO ALERT 'log' MESSAGE '{m.a} {g}' LABEL m, DUMP -2 TO 1",
    f"INDEX i ON s{SEQUEL}SELECT m, COALESCE(g, split(w, ',')) FROM i WHERE m['a'] IN map_keys(m) ORDER BY g[0]",
    "INDEX i ON s TTL n SELECT MAX(q) AS e, COUNT(*) AS f STREAM o FROM i GROUP BY ROLLUP(w, b)",
    "SELECT q, d STREAM e FROM s WHERE b SELECT * STREAM o FROM (e UNION s) + e",
    "RULE z ON s WHEN n FOR 1s UNTIL b DO ALERT 'log' MESSAGE '{d} {q}' LABEL a, DUMP -2 TO 1s, SET ?M = ?M + d",
    "RULE z ON s WHEN TRUE DO DUMP -2 TO 2 RETENTION 2 FORMAT RAW, SYSTEM 'true' TIMEOUT 1s, SET ?Q = ?Q * q",
    f"INDEX i ON s{SEQUEL}RULE z ON i WHEN expired OR MAX(d : 3) > ?M FOR 1s DO ALERT 'log', DUMP -1 TO 1 OF s",
    f"INDEX i ON s{SEQUEL}SELECT k, q * d AS e, a[_] FROM i LOOKUP r ON n BETWEEN lo AND hi ORDER BY e DESC LIMIT 3",
    f"INDEX i ON s{SEQUEL}SELECT b, SUM(q), MIN(ts) FROM i WHERE w LIKE '%' GROUP BY ROLLUP(b) HAVING COUNT(*) > 0",
    f"RULE z ON s WHEN TRUE DO ALERT 'log', SET ?C = n{SEQUEL}SELECT * FROM alerts ORDER BY since",
    f"RULE z ON s WHEN TRUE DO SET ?M = d{SEQUEL}SELECT k, ?M FROM variables WHERE ?C IN (0, 1)",
    f"RULE z ON s WHEN TRUE EACH DO ALERT 'log'{SEQUEL}k = 'a' AND d > q OR ts > '2025-01-01' OR a[0] IS NULL",
]

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|\??\w+(?:\.\d+\w*)?|--.*|[<>!]=|\s+|.""")
_NUMBERS = [
    *map(str, (0, 1, 2, 3, 7, 100, 0.0, 0.5, 1.5, 1024, 10**7, 10**9 + 1, 2**63 - 1)),
    *("1e308", "1e-320", "1e37", "0e+" + "9" * 20),
]
_DURATIONS = ["0s", "1ms", "0.0001ms", "1s", "2s", "1m", "1h", "1w", "1mo", "3660d"]
_TEXTS = [
    *(
        "",
        "a",
        "%",
        "_%_",
        "\\",
        "(a*)*b",
        "\\1",
        "\\C",
        "{",
        "{k}",
        "{0}",
        "\0",
        "\u0130\u00df\U0001f600",
        "1/0",
        "1e999",
    ),
    *("UTC", "Europe/Paris", "-19:59", "week", "10.0.0.0/8", "::1%a", "0001-01-01", "9999-12-31T23:59:59.999999"),
    *("!", "+Inf", "%Y-%m-%d", "%F %T.%f%z", "{x:.1f}", "{n:099,d}", "Pacific/Apia"),
    *("$", "a[*].b", "a[-1]", "a[b=c]", "ns", "offset", "warning", "log", "../x", "t"),
]
_ODD_NAMES = [
    '"a b"',
    '"."',
    '"{"',
    '"\u00b2"',
    "\u00e9",
    "_",
    "_time",
    "None",
    "expired",
    "window_start",
    "o_0",
    "s_1",
]
_ALIKE = [
    [type.name for type in Type],
    ["+", "-", "*", "/", "%", "^"],
    ["=", "!=", "<", ">", "<=", ">=", "LIKE", "ILIKE", "AND", "OR"],
    ["#", "&", "%", "UNION", "+", "-", ">"],
    ["TRUE", "FALSE", "NULL"],
    ["LET", "VAR"],
    ["FOR", "THROTTLE"],
    ["GROUP", "PARTITION"],
    ["EVERY", "SESSION"],
    ["GRACE", "OVER", "FILL", "MAX"],
    ["WHERE", "HAVING"],
    ["TOPIC", "FILE"],
    ["STREAM", "TABLE"],
]
# In a template, $ and a letter stand for what `_Mutation._slot` makes of that letter.
_EXPRESSIONS = [
    *("$f", "$f", "$f", "$l", "$l", "$v", "$s.$f", "$f[$n]", "$s[$n]", "$s[_]", "$f[_]", "-$e", "(NOT $e)"),
    *("($e $o $e)", "($e $o $e)", "($f $o $l)", "($e IS NULL)", "($e IN ($e, $l))", "($e BETWEEN $e AND $e)"),
    *("$c($e)", "$c($f)", "$c($e, $e)", "$c($f, $t)", "$c($t, $f)", "$c($f, $t, $l)", "$c($f, $n, $n)", "$c($f : $n)"),
    *(
        "$g($e : $w)",
        "$g($f : $w)",
        "$g(* : $w)",
        "$g(DISTINCT $f : $w)",
        "$g($f, $n : $w)",
        "$g($f)",
        "$g($f, $n, $n)",
        "$g($f, $f)",
        "$g($f, $f : $w)",
        "$g($f, $d : $w)",
        "$g(0.5, $f, $f : $w)",
        "$g($f : $w OFFSET $w)",
        "$g($e : $d FULL)",
        "$g($f) FILTER (WHERE $e)",
        "$g($f : $w OFFSET $w) FILTER (WHERE $e)",
    ),
    *("($e LIKE $t ESCAPE $t)", "($e IN $v)"),
    *("CASE WHEN $e THEN $e ELSE $e END", "CASE $e WHEN $l THEN $e END"),
]
_FROMS = [
    *("$s", "$s", "$s", "($r UNION $r)", "($r + $r)", "($r # $r)", "$r > $n", "$r - $n", "$r & $n", "$r % $n"),
    *("$r @ ($n, $n)", "$r @ ($n, -$n)", "$g($r)"),
]
_CLAUSES = [
    *("WHERE $e", "PARTITION BY $f", "PARTITION BY $f, $f", "GROUP BY $f EVERY $d GRACE $d", "GROUP BY $f"),
    *("GROUP BY ROLLUP($f, $f) EVERY $d", "FORGET AFTER $d", "INTO TOPIC 'o' KEY FORMAT JSON", "LOOKUP $s ON $e"),
    *("FOR $d", "UNTIL $e", "EACH", "THROTTLE $d", ", DUMP -$w TO $w", ", SET $v = $e", "LABEL $f", "MESSAGE $t"),
    *("KEY", "PATH $t", "DEFAULT $l", "UNIT $t", "HEADER", "[$n]", ", $n", "EXPLODE $t", "TIME $f", "ONESHOT"),
    *("GROUP BY $f SESSION $d", "OVER $d", "ZONE $t", "FILL $d", "EXPECT $s", "OFFSET $w", "FULL", "FILTER (WHERE $e)"),
    *("JOIN $s ON $f = $f WITHIN $d", "LEFT JOIN $s ON $s.$f = $s.$f AND $e WITHIN $d", "STEP $N{$n} WHEN $e"),
    *("ORDER BY $e DESC", "HAVING $e", "LIMIT $n", "AS $f", ", $e", ", *", "BY $f", "TTL $f", "RETENTION $n"),
]
_STATEMENTS = [
    *("SELECT $e AS $N STREAM $N FROM $s", "SELECT $e, $e STREAM $N FROM $r $k", "SELECT * STREAM $N FROM $r $k"),
    *("SELECT $g($e) AS $N STREAM $N FROM $s GROUP BY $f EVERY $d", "INDEX $N ON $s", "INDEX $N ON $s BY $f TTL $w"),
    *("RULE $N ON $s WHEN $e DO ALERT 'log' $k", "RULE $N ON $s WHEN TRUE DO DUMP -$w TO $w FORMAT RAW"),
    *("RULE $N ON $s WHEN $e DO ALERT 'log' SEVERITY $e", "RULE $N ON $s WHEN $e DO ALERT 'log' LABEL $N = $e $k"),
    *("RULE $N ON $s WHEN TRUE DO SET $v = $e", "RULE $N ON $s WHEN TRUE DO DUMP -$w TO $w OF $s, ALERT 'log'"),
    *("SEQUENCE $N ON $s BY $f WITHIN $d STEP $N WHEN $e STEP NOT $N WHEN $e", "LET $N = ($l, $l)"),
    *("SELECT $f, $e STREAM $N FROM $s JOIN $s ON $f = $f WITHIN $d", "INDEX $N ON $s BY $f TTL $d EXPECT $s"),
    *("LET $N: $y = $l", "DECLARE $f $y KEY, $f $y STREAM $N TOPIC 'n'", "DECLARE $N $y STREAM $N, $n FILE 'n'"),
]


@cache
def seeds():
    pages = [page.read_text() for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md")))]
    texts = [block for page in pages for block in re.findall(r"```rql\n(.*?)```", page, re.DOTALL)]
    texts += [path.read_text() for folder in ("examples", "tests") for path in sorted((ROOT / folder).rglob("*.rql"))]
    for random in map(Random, range(10)):
        texts += render(random_plan(random)), RandomSignals(random).text
        texts.append(random_chains.text_of(random_chains.random_chain(random)))
    return [_EVERY_TYPE + use for use in _USES] + texts


def mutated(text, random):
    if random.random() < 0.25:
        text = random.choice(seeds()[: len(_USES)])
    return _Mutation(text, random).result()


class _Mutation:
    def __init__(self, text, random):
        self._text, self._random, self._budget = text, random, 12
        self._tokens = _TOKEN.findall(text) or [" "]
        self._streams = re.findall(r"(?:STREAM|TABLE|INDEX|SEQUENCE) (\w+)", text) or ["s"]
        typed = re.findall(rf"(\w+) (?:{'|'.join(map(re.escape, _ALIKE[0]))})\b", text)
        self._fields = [*typed, *re.findall(r"AS (\w+)", text)] or ["v"]
        self._variables = [f"?{name}" for name in re.findall(r"(?:LET|VAR) (\w+)", text)] or ["1"]

    def result(self):
        random, tokens = self._random, self._tokens
        words = [n for n, token in enumerate(tokens) if not token.isspace()] or [0]
        at = random.choice(random.choice([words, words[-40:]]))
        match random.choice("aaaaaeeeesssccrdxb"):
            case "a":
                tokens[at] = self._like(tokens[at])
            case "e":
                operands = [n for n in words[-60:] if tokens[n] in self._fields or tokens[n][0].isdigit()]
                tokens[random.choice(operands or words)] = self._fill("$e")
            case "s":
                plan, mark, sequel = self._text.partition(SEQUEL)
                return f"{plan}\n{self._fill(random.choice(_STATEMENTS))}{mark}{sequel}"
            case "c":
                ends = [n for n, token in enumerate(tokens) if "\n" in token or token in (",", "DO", "STREAM")]
                tokens.insert(random.choice([*ends, len(tokens)]), self._fill(" $k "))
            case "r":
                old, new = tokens[at], random.choice(_ODD_NAMES)
                tokens = [new if token == old else token for token in tokens]
            case "d":
                tokens[at : at + 8] = tokens[at : at + random.randrange(8)] * random.choice([0, 2, 150])
            case "x":
                other = _TOKEN.findall(random.choice(seeds()))
                start = random.randrange(len(other))
                tokens[at : at + random.randrange(3)] = other[start : start + random.randrange(1, 20)]
            case "b":
                tokens.insert(at, chr(random.choice([random.randrange(128), random.randrange(0x3000)])))
        return "".join(tokens)

    def _like(self, token):
        catalog = built_in()
        groups = [*_ALIKE, self._streams, self._fields, self._variables, [*catalog.functions], [*catalog.aggregates]]
        if own := [group for group in groups if token in group or token.upper() in group]:
            return self._random.choice(self._random.choice(own))
        return self._fill("$t" if token[0] == "'" else "$w" if token[0].isdigit() else "$e")

    def _fill(self, template):
        return re.sub(r"\$(\w)", lambda slot: self._slot(slot[1]), template)

    def _slot(self, letter):
        random, catalog = self._random, built_in()
        self._budget -= letter in "er"
        if letter == "t":
            return f"'{random.choice(_TEXTS)}'"
        choices = {
            "c": [*catalog.functions],
            "d": _DURATIONS,
            "e": _EXPRESSIONS if self._budget > 0 and random.random() < 0.7 else ["$f"],
            "f": self._fields,
            "g": [*catalog.aggregates],
            "k": _CLAUSES,
            "l": ["$n", "$n", "-$n", "$d", "$t", "TRUE", "NULL"],
            "n": _NUMBERS[:4] if random.random() < 0.6 else _NUMBERS,
            "N": [f"z{random.randrange(99)}"],
            "o": _ALIKE[1] + _ALIKE[2],
            "r": _FROMS if self._budget > 0 else ["$s"],
            "s": self._streams,
            "v": self._variables,
            "w": ["$n", "$d"],
            "y": _ALIKE[0],
        }
        return self._fill(random.choice(choices[letter]))

"""Writes the text of the plan and of the settings for `tocsin init`."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from tocsin.common.errors import UsageError
from tocsin.language import limits
from tocsin.language.errors import Mistake
from tocsin.language.syntax.parser import parse
from tocsin.plugin import Path, Type
from tocsin.starter.guesses import Guess, guess_explode, guess_fields
from tocsin.starter.samples import Sample

_MOST_FIELDS = 100
_KEY_NAME = re.compile(r"(^|[_ ])(device|sensor|host|hostname|machine|node|instance|service|station|key)([_ ]?id)?$")
_NO_OFFSET = "-- {} has no offset, so it is read as UTC. If it is local time, add a zone, as in ZONE 'Europe/Paris'."
_TIME_NAMES = ("ts", "time", "timestamp", "event_time", "ts_ms", "timeunixnano")


def plan_text(sample: Sample) -> str:
    """Returns a plan that declares the sample's fields and has one example rule."""
    explode = guess_explode(sample.documents)
    found = guess_fields(sample.documents, explode, sample.has_types)
    fields = [guess for guess in found if _can_be_written(guess.path)][:_MOST_FIELDS]
    if not fields or (explode and not _can_be_written(explode)):
        raise UsageError(f"found no fields in {sample.origin[1]}")
    if sample.keys is None:
        _mark_file_key(fields)
    else:
        _add_message_key(fields, sample, bool(explode))
    _name(fields)
    stream, times = _identifier(sample.name), [guess for guess in fields if guess.could_be_the_time]
    time = min(times, key=lambda guess: (guess.word.lower() not in _TIME_NAMES, len(guess.path.steps)), default=None)
    clauses = [
        f"STREAM {stream} {sample.origin[0]} {_text(sample.origin[1])}",
        *([f"FORMAT {sample.format}"] if sample.format else []),
        *([f"KEY FORMAT {sample.key_format}"] if sample.key_format else []),
        *([f"EXPLODE {_text(explode.text)}"] if explode else []),
        *(["OR MESSAGE"] if explode and explode.or_message else []),
        *([f"TIME {time.name}"] if time else []),
    ]
    lines = [
        f"-- Guessed from {len(sample.documents):,} records. Fields that no rule needs can go.",
        *([_NO_OFFSET.format(time.name)] if time and time.is_local else []),
        "DECLARE",
        ",\n".join(f"    {_declaration(guess)}" for guess in fields),
        " ".join(clauses),
        "",
        *_rule(stream, fields, on_topic=sample.keys is not None),
    ]
    return "\n".join(lines) + "\n"


def settings_text(name: str, brokers: str | None, registry: str | None) -> str:
    app = re.sub(r"[^A-Za-z0-9_-]+", "-", name)[:100]
    brokers_line = f"brokers = {json.dumps(brokers)}" if brokers else '# brokers = "localhost:9092"'
    lines = [brokers_line, f'app = "{app}-alerts"']
    if registry:
        # A password in the address stays out of a file that is likely to be shared.
        address = urlsplit(registry)
        url = address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()
        lines += ["", "[registry]", f"url = {json.dumps(url)}"]
    lines += ["", "# For ALERT 'oncall':", "# [sinks.oncall]", '# type = "webhook"', '# url = { env = "ONCALL_URL" }']
    return "\n".join(lines) + "\n"


def _mark_file_key(fields: Sequence[Guess]) -> None:
    """Marks as the key the first field whose name suggests a device or a host."""
    for guess in fields:
        names_a_thing = _KEY_NAME.search(guess.word.lower()) and None not in guess.values
        if names_a_thing and guess.type in (Type.STRING, Type.BIGINT) and not guess.length:
            guess.is_key = True
            return


def _add_message_key(fields: list[Guess], sample: Sample, exploded: bool) -> None:
    """Marks the fields that hold the message key, or adds fields for it if the values don't repeat it."""
    keys = list(sample.keys or ())
    if None in keys:
        return
    if all(type(key) is dict for key in keys):
        parts = guess_fields(keys, None, has_types=True)
        if parts and all(part.type in (Type.STRING, Type.BIGINT) and _can_be_written(part.path) for part in parts):
            for part in parts:
                part.is_key = part.is_in_key = True
            fields[:] = [*parts, *(guess for guess in fields if all(guess.path != part.path for part in parts))]
            return
    texts, are_whole = list(map(str, keys)), all(type(key) is int for key in keys)
    for guess in fields:
        values = list(map(str, guess.values))
        if guess.type in (Type.STRING, Type.BIGINT) and (set(values) == set(texts) if exploded else values == texts):
            guess.is_key, guess.type = True, sample.whole_key if are_whole else guess.type
            return
    kind, values = (sample.whole_key, keys) if are_whole else (Type.STRING, texts)
    fields.insert(0, Guess(Path.of("message_key"), kind, values, is_key=True))


def _name(fields: Sequence[Guess]) -> None:
    """Names each field by its path's last word, or by the whole path where several fields share that word."""
    words, taken = Counter(guess.word for guess in fields), set()
    for guess in sorted(fields, key=lambda guess: len(guess.path.steps)):
        is_clear = words[guess.word] == 1 or len(guess.path.steps) == 1
        name = _identifier(guess.word if is_clear else guess.path.text)
        while name in taken:
            name = name.strip('"') + "_"
        guess.name = name
        taken.add(name)


def _declaration(guess: Guess) -> str:
    words = [guess.name, guess.type.name + (f"[{guess.length}]" if guess.length else "")]
    words += ["KEY"] if guess.is_key else []
    words += ["FORMAT", _text(guess.format)] if guess.format else []
    if guess.path.steps != (guess.name.strip('"'),) or guess.is_in_key:
        words += ["PATH", _text(guess.path.text)]
    return " ".join(words)


def _rule(stream: str, fields: Sequence[Guess], on_topic: bool) -> Iterator[str]:
    """Yields the lines of an example rule, on the measurement that varies most."""
    numbers = [g for g in fields if g.type.is_number and not (g.is_key or g.length or g.is_code)]
    if measure := max(numbers, key=lambda guess: len(set(guess.values)), default=None):
        values = sorted(value for value in measure.values if value is not None)
        yield "-- An example: the limit is near the top of the sample."
        name, condition = "high", f"{measure.name} > {float(values[(len(values) - 1) * 95 // 100]):.6g}"
    else:
        yield "-- An example."
        name, condition = "missing", f"{fields[-1].name}{'[0]' if fields[-1].length else ''} IS NULL"
    each = on_topic and not any(guess.is_key for guess in fields)
    if each:
        yield "-- The messages have no key, so this judges each by itself. PARTITION BY would give them one."
    yield f"RULE {name} ON {stream} WHEN {condition}{' EACH' if each else ''} DO ALERT 'log'"


def _can_be_written(path: Path) -> bool:
    try:
        return path.text.isprintable() and Path.parse(path.text).steps == path.steps and "" not in path.steps
    except ValueError:
        return False


def _identifier(word: str) -> str:
    """Returns a word as a name of the language, in quotes if it would not parse without them."""
    name = re.sub(r"\W+", "_", word).strip("_")[: limits.NAME_LENGTH // 2] or "field"
    try:
        parse(f"LET {name} = 0")
    except Mistake:
        return f'"{name}"'
    return name


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"

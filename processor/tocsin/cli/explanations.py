"""Turns the arguments of `tocsin explain` into a question, and prints the answer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tocsin.backtest.explain.question import Question
from tocsin.backtest.figures.tally import KeyValues, labelled_rules
from tocsin.backtest.probes import watched_key
from tocsin.backtest.wording import spell_key, spell_value
from tocsin.bootstrap.plans import read_plan
from tocsin.cli import printing
from tocsin.common.errors import UsageError
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule
from tocsin.plugin import did_you_mean


def ask(plan: Plan, rule: str | None, key: Sequence[str], at: int, count: int) -> Question:
    """Returns the question that --rule, --key, --at and --records put."""
    chosen = choose_rule(plan, rule)
    return Question(plan, chosen, plan.masker.key(chosen.stream, choose_key(plan, chosen, key)), at, count)


def other_plan(path: Path | None, running: Plan) -> list[str]:
    """Returns a note if the user has named a plan that the app doesn't run, and otherwise none."""
    if path is None or read_plan(path) == running.text:
        return []
    return [f"{path} is not the plan that the app runs; leave out --app to see what it would have done"]


def choose_rule(plan: Plan, name: str | None) -> Rule:
    """Returns the rule that --rule names. A plan with one rule needs no name."""
    rules = labelled_rules(plan)
    if name is None and len(rules) == 1:
        return plan.rules[0]
    if name in rules:
        return rules[name]
    choices = f"it has {', '.join(list(rules)[:20]) or 'none'}"
    if name is None or any(rule.name == name for rule in plan.rules):
        raise UsageError(f"give --rule with one of the plan's rules: {choices}")
    raise UsageError(f"the plan has no rule {name}: {did_you_mean(name, rules) or choices}")


def choose_key(plan: Plan, rule: Rule, arguments: Sequence[str]) -> KeyValues:
    """Returns the key that --key names. Values without a field's name are taken in the order of the key's fields.

    `FIELD=` stands for NULL, which is the value of a field that a ROLLUP leaves out.
    """
    names = list(rule.stream.keys)
    if arguments and not names:
        raise UsageError(f"{rule.stream.name} has no key, so leave out --key")
    given: dict[str, str | None] = {}
    for place, argument in enumerate(arguments[: len(names)]):
        name, equals, value = argument.partition("=")
        given |= {name: value or None} if equals and name in names else {names[place]: argument}
    if len(arguments) != len(names) or len(given) != len(names):
        raise UsageError(f"give {' '.join(f'--key {name}=VALUE' for name in names)}")
    try:
        return watched_key(plan.masker, rule.stream, tuple(given[name] for name in names))
    except ValueError as error:
        raise UsageError(f"--key: {error}") from None


def print_explanation(found: Mapping[str, Any]) -> None:
    """Prints an explanation for a person. `found` is what --json would print."""
    key = f" for {spell_key(found['key'])}" if found["key"] else ""
    version = f" (stored, version {found['rule_version']})" if found["rule_version"] else ""
    printing.say(f"rule {found['rule']}{version} on {found['stream']}{key}", found["text"], "")
    printing.say(f"{found['outcome'].capitalize()}: {found['reason']}.")
    for note in found.get("notes", ()):
        printing.say(f"Note: {note}.")
    again = found["again"]
    for clause in ("when", "until"):
        if again and again[clause]:
            _print_parts(f"{clause.upper()}, as judged with no record at {again['time']}:", again[clause])
    for clause in ("when", "until"):
        if found[clause]:
            _print_parts(f"{clause.upper()}, on record {found['index']:,} of {found['time']}:", found[clause])
    for stop in found["filtered"]:
        _print_parts(f"The {stop['clause']} of {stop['stream']} kept out the record of {stop['time']}:", stop["parts"])
    for title, sign in (("windows", ""), ("variables", "?")):
        if lines := [f"  {sign}{name} = {spell_value(value)}" for name, value in found[title].items()]:
            printing.say("", f"{title.capitalize()}:", *lines)
    for sequence, attempts in found["attempts"].items():
        _print_attempts(sequence, attempts)
    for owner, sides in found["joins"].items():
        for side, records in sides.items():
            _print_side(f"the {side} side of the JOIN in {owner}", records)
    for stream, records in found["records"].items():
        if records:
            printing.say("", f"Records of {stream}:")
            _print_records(records, found["key"])
    if letters := found["dead_letters"]["nearest"]:
        count = found["dead_letters"]["count"]
        printing.say("", f"Dead letters of this key{f' (the nearest of {count:,})' * (count > len(letters))}:")
        for letter in letters:
            place = f" ({letter['place']})" if letter["place"] else ""
            printing.say(f"  {letter['time']}  {letter['stream']}: {letter['reason']}{place}")
    if changes := found.get("changes"):
        told = (f"  {c['time']}  {c['change']}, version {c['version']}, by {c['actor']}" for c in changes)
        printing.say("", "Changes of the rule, by the wall clock:", *told)
    if firings := [firing for firing in (found["before"], found["after"]) if firing]:
        printing.say("", "Nearest firings:", *(f"  {firing['time']}  {firing['status']}" for firing in firings))


def _print_parts(title: str, parts: Sequence[Mapping[str, Any]]) -> None:
    texts = ["  " * part["depth"] + part["text"] for part in parts]
    width = min(60, max(map(len, texts)))
    printing.say("", title)
    for part, text in zip(parts, texts, strict=True):
        values = ", ".join(f"{name} = {spell_value(value)}" for name, value in part["values"].items())
        printing.say(f"  {spell_value(part['value']):<5}  {text:<{width}}    {values}".rstrip())


def _print_attempts(sequence: str, attempts: Mapping[str, Any]) -> None:
    furthest, ended = attempts["furthest"], attempts["ended"]
    if furthest:
        of_all = f" (the furthest of {attempts['open']:,})" * (attempts["open"] > len(furthest))
        printing.say("", f"Open attempts at {sequence}{of_all}:")
        printing.print_table(["", "began", "has taken", "next"], [["", *each.values()] for each in furthest])
    if ended:
        printing.say("", f"Attempts at {sequence} that ended last:")
        printing.print_table(["", "began", "had taken", "ended", "why"], [["", *each.values()] for each in ended])
    if not (furthest or ended):
        printing.say("", f"No record of this key has met the first step of {sequence}.")


def _print_side(side: str, records: Sequence[Mapping[str, Any]]) -> None:
    if not records:
        printing.say("", f"No record of this key has come to {side}.")
        return
    printing.say("", f"Records on {side}:")
    names = list(dict.fromkeys(name for each in records for name in each["record"]))
    rows = [["", each["time"], each["waits_until"], *_cells(each["record"], names)] for each in records]
    printing.print_table(["", "time", "waits until", *names], rows)


def _cells(record: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    return [value if isinstance(value, str) else spell_value(value) for value in map(record.get, names)]


def _print_records(records: Sequence[Mapping[str, Any]], key: Mapping[str, Any]) -> None:
    """Prints a table of records, without the fields that only repeat the key or the time."""
    judged = "when" in records[0]
    names = [n for n in records[0]["record"] if n not in key and any(r["record"][n] != r["time"] for r in records)]
    rows = []
    for each in records:
        verdict = [spell_value(each["when"])] if judged else []
        rows.append(["", str(each["index"]), each["time"], *_cells(each["record"], names), *verdict])
    printing.print_table(["", "index", "time", *names, *(["WHEN"] if judged else [])], rows)

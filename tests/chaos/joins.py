"""What the plan's LEFT JOIN must have given, by a count that shares no code with Tocsin."""

import json
from collections import Counter

from tests.chaos.load import ANSWERS_FROM, ASKS_BELOW, GRACE_MS, LAST_SITE, WITHIN_MS
from tests.support.counting import by_key

ALONE = (None, None)


def check_join(records, rows, late, written):
    """Nothing comes twice or is made up. Records that reached Kafka within GRACE have all their pairs.

    One that was held up for longer may miss a partner, or leave one alone, but is never lost without a dead letter.
    """
    asks = [r for r in records if r["v"] < ASKS_BELOW and r["site"] != LAST_SITE]
    answers = by_key((r["site"], r) for r in records if r["v"] >= ANSWERS_FROM)
    possible, due, never_alone = Counter(), Counter(), set()

    def is_prompt(record):
        return max(record["clock"], written[record["place"]]) <= record["time"] + GRACE_MS

    for ask in asks:
        partners = [r for r in answers.get(ask["site"], ()) if abs(r["time"] - ask["time"]) <= WITHIN_MS]
        prompt = [r for r in partners if is_prompt(r) and is_prompt(ask)]
        possible.update((_id(ask), partner) for partner in (ALONE, *map(_id, partners)))
        due.update((_id(ask), _id(partner)) for partner in prompt)
        due.update([(_id(ask), ALONE)] if is_prompt(ask) and not partners else [])
        never_alone.update([(_id(ask), ALONE)] if prompt else [])
    found = Counter(((r["asker"], r["asked"]), (r["answerer"], r["answered"])) for _, r in rows)
    refused = {(fields.get("asker"), fields.get("asked")) for fields in (json.loads(each["value"]) for each in late)}
    faults = {
        "came twice or were made up": found - possible,
        "are missing": due - found,
        "came out alone though their partner was on time": never_alone & found.keys(),
        "were lost": set(map(_id, asks)) - {ask for ask, _ in found} - refused,
    }
    if not due:
        yield "counted join: there is nothing to compare"
    for what, wrong in faults.items():
        if wrong:
            yield f"counted join: {len(wrong)} {what}, such as {next(iter(wrong))}"


def _id(record):
    return record["k"], record["seq"]

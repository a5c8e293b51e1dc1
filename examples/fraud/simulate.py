"""Prints two hours of card payments as JSON Lines, with three kinds of trouble among them."""

import json
import random
import time

SECONDS, CARDS = 7200, 300
STOLEN_CARD, SPREE_AT = "card-stolen", 2000
RETRIED, COPIES = "pay-0100", 5
UNCAPTURED = ("pay-0040", "pay-0222")
CAPTURED_JUST_IN_TIME = "pay-0150"


def main() -> None:
    chance = random.Random(11)
    start = int(time.time()) - SECONDS
    payments = [(f"pay-{n:04}", f"card-{n % CARDS:03}", n * 8) for n in range(SECONDS // 8)]
    payments += [(f"pay-x{n}", STOLEN_CARD, SPREE_AT + n * 25) for n in range(6)]
    sent = []
    for payment, card, at in payments:
        times = {"authorisation": at}
        if payment not in UNCAPTURED:
            times["capture"] = at + (1799 if payment == CAPTURED_JUST_IN_TIME else chance.randint(5, 600))
        fields = {"payment": payment, "card": card, "amount": f"{chance.lognormvariate(3, 1):.2f}"}
        for kind, second in times.items():
            event = {"event_id": f"{payment}-{kind[0]}", "ts": (start + second) * 1000, "kind": kind, **fields}
            copies = COPIES if (payment, kind) == (RETRIED, "authorisation") else 1
            sent += [(second + 30 * copy, event) for copy in range(copies)]
    for second, event in sorted(sent, key=lambda pair: pair[0]):
        if second < SECONDS:
            print(json.dumps(event))


if __name__ == "__main__":
    main()

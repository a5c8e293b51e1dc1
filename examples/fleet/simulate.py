"""Prints the last half hour of twenty machines as JSON Lines. The fan of one fails on the way."""

import json
import random
import time

STEPS, STEP_SECONDS = 180, 10
BROKEN, BREAKS_AT = "pump-07", 120


def main() -> None:
    chance = random.Random(7)
    start = (int(time.time()) // STEP_SECONDS - STEPS) * STEP_SECONDS
    temps = {f"pump-{n:02}": chance.uniform(60, 75) for n in range(20)}
    for step in range(STEPS):
        for device, temp in temps.items():
            broken = device == BROKEN and step >= BREAKS_AT
            temps[device] += ((104 if broken else 68) - temp) * 0.06 + chance.gauss(0, 0.6)
            reading = {
                "device": device,
                "ts": (start + step * STEP_SECONDS) * 1000,
                "temp": round(temps[device], 1),
                "rpm": 0 if broken else round(chance.gauss(1480, 8)),
            }
            print(json.dumps(reading))


if __name__ == "__main__":
    main()

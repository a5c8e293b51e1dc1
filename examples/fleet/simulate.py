"""Prints the last half hour of twenty machines as JSON Lines. Two overheat on the way, and one falls silent."""

import json
import random
import time

STEPS, STEP_SECONDS = 180, 10
USUAL_TEMP = 68
FURNACE, FURNACE_TEMP = "pump-12", 100
OVERHEATS = {"pump-07": (100, 104), "pump-03": (120, 86)}
"""From which step on, and toward which temperature."""
SILENT, SILENT_FROM = "pump-15", 155


def main() -> None:
    chance = random.Random(7)
    start = (int(time.time()) // STEP_SECONDS - STEPS) * STEP_SECONDS
    temps = {f"pump-{n:02}": chance.uniform(60, 75) for n in range(20)}
    for step in range(STEPS):
        for device, temp in temps.items():
            breaks_at, hot = OVERHEATS.get(device, (STEPS, 0))
            target = hot if step >= breaks_at else FURNACE_TEMP if device == FURNACE else USUAL_TEMP
            temps[device] += (target - temp) * 0.06 + chance.gauss(0, 0.6)
            reading = {
                "device": device,
                "ts": (start + step * STEP_SECONDS) * 1000,
                "temp": round(temps[device], 1),
                "rpm": 0 if step >= breaks_at else round(chance.gauss(1480, 8)),
            }
            if device != SILENT or step < SILENT_FROM:
                print(json.dumps(reading))


if __name__ == "__main__":
    main()

"""The fleet plan for one reading, which all the Python peers call."""

from typing import Any

WINDOW = 20

Device = tuple[int, list[float], bool]


def judge(device: Device | None, reading: dict[str, Any]) -> tuple[Device, dict[str, Any] | None]:
    """Gives the device's new state, and a firing or None."""
    index, window, hot = device or (0, [], False)
    window.append(reading["temp"])
    del window[:-WINDOW]
    firing = None
    if len(window) == WINDOW:
        smooth = sum(window) / WINDOW
        if (smooth < 80) if hot else (smooth > 90):
            hot = not hot
            firing = {"index": index, "status": "firing" if hot else "resolved", "ts": reading["ts"], "smooth": smooth}
    return (index + 1, window, hot), firing

"""This module adds the other plan's thresholds to a chart, and its lines where they differ."""

from collections.abc import Sequence
from itertools import product
from typing import Any

Json = dict[str, Any]

OTHER, BOTH = "other plan", "both plans"


def with_other_plan(ours: Sequence[Json], theirs: Sequence[Json]) -> list[Json]:
    """Returns our panels with theirs drawn in. One that compares something else stays a panel of its own."""
    panels = [{"limits": list(panel["limits"]), "lines": list(panel["lines"])} for panel in ours]
    for other in theirs:
        home = next((panels[n] for n, panel in enumerate(ours) if _share_an_axis(panel, other)), None)
        if home is None:
            panels.append(home := {"limits": [], "lines": []})
        for line in (line for line in other["lines"] if not line["behind"]):
            twins = (n for n, own in enumerate(home["lines"]) if own["points"] == line["points"])
            twin = next(twins, None)
            if twin is None:
                home["lines"].append(line | {"name": f"{OTHER}: {line['name']}", "other": True})
            elif home["lines"][twin]["behind"]:  # It has a threshold now, so it is drawn whatever its scale.
                home["lines"][twin] = home["lines"][twin] | {"other": True}
        for limit in other["limits"]:
            if limit in home["limits"]:
                home["limits"][home["limits"].index(limit)] = limit | {"label": f"{BOTH}: {limit['label']}"}
            else:
                home["limits"].append(limit | {"label": f"{OTHER}: {limit['label']}", "other": True})
    return panels


def _share_an_axis(ours: Json, theirs: Json) -> bool:
    """Tells whether two panels draw the same name or aggregate, the same values, or a value and an average of it."""

    def kinds(panel: Json) -> set[tuple[str, bool]]:
        return {(line["name"].partition(" : ")[0], line["truth"]) for line in panel["lines"] if not line["behind"]}

    pairs = product(_on_its_scale(ours), _on_its_scale(theirs))
    return bool(kinds(ours) & kinds(theirs)) or any(a["points"] and a["points"] == b["points"] for a, b in pairs)


def _on_its_scale(panel: Json) -> list[Json]:
    """Returns the panel's lines, without a window's input whose range the window leaves, as a sum or a count does."""

    def values(line: Json) -> list[float]:
        return [value for value in line["points"][1::2] if value is not None]

    def spans(behind: list[float], front: list[float]) -> bool:
        room = (max(behind) - min(behind)) / 4
        return min(behind) - room <= min(front) and max(front) <= max(behind) + room

    front = values(panel["lines"][0])
    return [
        line for line in panel["lines"] if not line["behind"] or (front and values(line) and spans(values(line), front))
    ]

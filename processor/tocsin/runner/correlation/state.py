"""Keeps the correlator and its offsets with partition 0, so that they are committed and thrown away with it."""

from collections.abc import Mapping
from typing import Any

from tocsin.delivery.correlation.correlator import Correlator
from tocsin.runner.app import App


class CorrelatorState:
    """Holds what a commit saves of correlation. It stays empty in all other partitions."""

    def __init__(self, app: App, saved: Mapping[str, Any] | None) -> None:
        self.correlator = Correlator(routed_labels=app.routed_labels)
        self._topic_id = app.topics.written[app.names.firings].id
        self.is_running = bool(saved and saved["running"])
        self.has_lost_track = bool(saved and self.is_running and saved["topic_id"] != self._topic_id)
        """Whether the firings topic was re-created, with whatever the correlator had yet to read."""
        offsets = saved["offsets"] if saved and saved["topic_id"] == self._topic_id else []
        self.offsets: list[int] = offsets + [0] * (app.topics.partitions - len(offsets))
        """The next offset to take of each partition's firings."""
        self._saved = self.is_running, self.offsets

    @property
    def changed(self) -> bool:
        return self.correlator.changed or (self.is_running, self.offsets) != self._saved

    def save(self) -> dict[str, Any] | None:
        """Returns the checkpoint's field, which belongs in one commit with the correlator's changes."""
        self._saved = self.is_running, self.offsets
        if not (self.is_running or any(self.offsets)):
            return None
        alerts = dict(self.correlator.alerts_by_sink)
        return {"topic_id": self._topic_id, "running": self.is_running, "offsets": self.offsets, "alerts": alerts}

"""Keeps an episode's late end from resolving a newer episode that has the same labels."""

import time
from collections import OrderedDict
from collections.abc import Hashable
from threading import Lock

from tocsin.plugin import Firing


class OpenLabelSets:
    """This remembers which episode each set of labels stands for, since Alertmanager knows an alert only by its labels.

    Delivery keeps the notices of one delivery queue from overtaking each other. But a renamed sink has a queue for each
    name, so an end that was held or is resent under the old one can follow the next start under the new one.
    """

    def __init__(self, life: float) -> None:
        """An alert that hasn't been sent again for `life` seconds is forgotten, as another worker has it by then."""
        self._life = life
        self._open: OrderedDict[Hashable, tuple[str, int, float]] = OrderedDict()
        """Each has its episode, the time of its start, and when it was last sent. The least recently sent come first.
        """
        self._lock = Lock()

    def admit(self, labels: Hashable, firing: Firing) -> bool:
        """Notes a notice that is about to go out. Returns False for an end that a newer episode has overtaken."""
        now = time.monotonic()
        with self._lock:
            while self._open and next(iter(self._open.values()))[2] < now - self._life:
                self._open.popitem(last=False)
            episode, began, _ = self._open.get(labels, (firing.episode, 0, now))
            if episode != firing.episode and began >= firing.time:
                if firing.status == "resolved":
                    return False
                if began > firing.time:
                    return True
            if firing.status != "fired":
                self._open.pop(labels, None)
            if firing.status == "firing":
                self._open[labels] = firing.episode, firing.time, now
            return True

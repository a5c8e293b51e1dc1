"""Defines the delivery policy, which a scheduler asks before each try at an effect."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from tocsin.engine.outputs import Address
from tocsin.plugin import Firing

MUTED = "effects muted"
CANCELLED = "effects cancelled"


class Revision(NamedTuple):
    """A revision is an effect as a later version of its rule has it."""

    target: str
    firing: Firing
    payload: Any
    memos: list[Any]
    """The action would have remembered these for the episode's end."""


class DeliveryPolicy:
    """A delivery policy may stop or revise effects. This base class lets everything through as it is.

    All destinations share one policy, and ask it on their own threads. Only `catch_up` and `authorise` may block.
    `place` is an effect's index among those that its firing has for the address.
    """

    may_revise = False
    """This is true if any stored rule has been updated."""

    def catch_up(self) -> Hashable:
        """Brings the policy up to date, and returns its version. Its answers change only when the version does."""
        return None

    def stop_reason(self, address: Address, firing: Firing, place: int) -> str | None:
        """Returns MUTED or CANCELLED if the effect may not go out, and otherwise None.

        An alert is then held, until it may or it ends. Any other effect is dropped and counted. The end of an episode
        is never asked about.
        """
        return None

    def is_acknowledged(self, firing: Firing, payload: Any) -> bool:
        """Returns whether somebody has taken the alert on, at this severity. It then has no reminders or escalation."""
        return False

    def why_resolved(self, episode: str) -> str | None:
        """Returns the reason for an episode's end, if somebody has resolved it by hand."""
        return None

    def describe_stop(self, reason: str, firing: Firing) -> dict[str, Any]:
        """Returns what the timeline says of an alert that is held for this reason."""
        return {"why": "silenced" if reason == MUTED else "cancelled"}

    def revise(self, address: Address, firing: Firing, place: int) -> Revision | None:
        """Returns the form and the target that the effect has now, or None if it is to go out as it is."""
        return None

    def authorise(self, address: Address, firing: Firing, payload: Any) -> None:
        """Raises Reject if no rule of the app can have made the effect, and Retry if that can't be told now."""

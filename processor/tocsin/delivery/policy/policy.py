"""What a scheduler asks before each try at an effect."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from tocsin.engine.outputs import Address
from tocsin.plugin import Firing

MUTED = "effects muted"
CANCELLED = "effects cancelled"


class Revision(NamedTuple):
    """An effect, as a later version of its rule has it."""

    target: str
    firing: Firing
    payload: Any
    memos: list[Any]
    """What the action would have remembered for the episode's end."""


class DeliveryPolicy:
    """This one lets everything through as it is. Destinations ask on their own threads.

    `place` is an effect's among those that its firing has for the address.
    """

    may_revise = False
    """Whether any stored rule has been updated."""

    def look(self) -> Hashable:
        """Brings the answers up to date, which may take a while. They stay the same as long as the result does."""
        return None

    def stops(self, address: Address, firing: Firing, place: int) -> str | None:
        """MUTED or CANCELLED, if the effect may not go out.

        An alert is then held, until it may or it ends. Any other effect is dropped and counted. The end of an
        episode is never asked about.
        """
        return None

    def revise(self, address: Address, firing: Firing, place: int) -> Revision | None:
        """None if the effect is to go out as it is."""
        return None

    def authorise(self, address: Address, firing: Firing, payload: Any) -> None:
        """Raises Reject if no rule of the app can have made the effect, and Retry if that can't be told now."""

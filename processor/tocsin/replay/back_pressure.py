"""Back-pressure pauses inputs, so that what an engine buffers stays bounded. Replays and workers share this rule."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from tocsin.engine.engine import Engine

T = TypeVar("T")


def held_back(
    engines: Sequence[Engine], sources: Mapping[T, Sequence[str]], unread: Callable[[], Collection[T]]
) -> set[T]:
    """Returns the inputs of one partition that should be paused. `sources` maps each input to its streams.

    An input waits if it is far ahead of the shuffle's slowest sender. It also waits if its signal is far ahead of one
    that it lines up with, and that one has records yet to be read: our own lag must not turn those into NULLs.
    `unread` returns the inputs that have such records. It is called only when that matters, so it may ask a broker.
    """
    ahead, awaited = set(), {}
    for name, own in sources.items():
        if any(engine.shuffle.far_ahead(source) for engine in engines for source in own):
            ahead.add(name)
        if others := {other for engine in engines for source in own for other in engine.awaited_by(source)} - {*own}:
            awaited[name] = others
    if not awaited:
        return ahead
    behind = set(unread())
    coming = {source for name in behind for source in sources[name]}
    waiting = {name for name, others in awaited.items() if others & coming}
    # Signals that all wait for each other have to go on.
    return ahead | waiting if behind - waiting else ahead

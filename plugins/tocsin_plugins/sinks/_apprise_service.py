"""Makes one try at an Apprise service, and finds what Apprise doesn't report: who took it, and the HTTP answers."""

from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, NamedTuple

TOO_MANY_REQUESTS = 429


class Answer(NamedTuple):
    status: int
    retry_after: str


class Outcome(NamedTuple):
    sent: bool
    failures: list[Answer]
    """These are the HTTP answers that were errors. Some services, such as mail, have none."""


_failures: ContextVar[list[Answer]] = ContextVar("tocsin_apprise_failures")


def notify(client: Any, reached: set[Any], **message: Any) -> Outcome:
    """Sends to the targets that are not in `reached` yet, and adds those that take the message."""
    from apprise.plugins.base import _delivery_tracker

    def in_own_context() -> Outcome:
        failures: list[Answer] = []
        _failures.set(failures)
        # Apprise keeps such a set only between its own retries, which would block the caller.
        _delivery_tracker.set(reached)
        with client.notify(**message) as result:
            return Outcome(bool(result), failures)

    _watch_requests()
    return copy_context().run(in_own_context)


@cache
def _watch_requests() -> None:
    """Wraps `requests`, once, so that `notify` sees the HTTP answers.

    Each service calls `requests` on its own, so that is the only place where all their answers can be seen. A request
    that is made outside `notify` is left alone.
    """
    import requests

    request = requests.Session.request

    def watched(*arguments: Any, **options: Any) -> Any:
        response = request(*arguments, **options)
        if (failures := _failures.get(None)) is not None and not response.ok:
            failures.append(Answer(response.status_code, response.headers.get("Retry-After", "")))
            if response.status_code == TOO_MANY_REQUESTS:
                # Some services would sleep for as long as they are asked to, and the worker could not stop meanwhile.
                raise requests.RequestException("too many requests")
        return response

    requests.Session.request = watched  # type: ignore[method-assign]

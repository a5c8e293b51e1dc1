"""Dumps and inputs in S3, Google Cloud Storage or Azure are reached here, through obstore."""

import logging
import re
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from datetime import timedelta
from threading import Thread
from typing import Any

from tocsin.common.errors import UsageError
from tocsin.files.dumps.store import Stored
from tocsin.plugin import SECOND

log = logging.getLogger(__name__)

_LINK_LIFE = timedelta(days=7) - timedelta(minutes=5)  # A week is the most that the services allow.
_SECONDS_TO_SIGN, _SECONDS_WITHOUT_SIGNING = 1.0, 60.0


class ObjectStore:
    """This is a `Store` in a bucket. All its methods but `address` may block on the network."""

    is_local = False

    def __init__(self, url: str, options: Mapping[str, Any], retries: int = 1) -> None:
        """Checks the settings, and raises UsageError. The store connects only when it is used."""
        if not re.fullmatch(r"(s3|gs|az)://[^/@?#]+(/[^?#]*)?", url):
            raise UsageError(
                "a dump store is a folder, s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH; "
                "its endpoint and credentials go under [dumps.options]"
            )
        try:
            import obstore.store
        except ImportError:
            raise UsageError("an object store needs obstore: pip install '.[cloud]' in Tocsin's clone") from None
        self._url = url.rstrip("/")
        self._secrets = [str(value) for name, value in options.items() if re.search("key|secret|token", name.lower())]
        self._unsigned_until = 0.0
        config: Any = dict(options)
        try:
            self._store: Any = obstore.store.from_url(
                self._url,
                config=config,
                client_options={"allow_http": True},  # Only an endpoint that says http:// uses it.
                retry_config={"max_retries": retries},  # Dumps need few, since delivery has its own.
            )
        except (obstore.exceptions.BaseError, ValueError, TypeError) as error:
            raise UsageError(f"the settings of the object store are wrong: {self._describe(error)}") from None

    def address(self, path: str) -> str:
        return f"{self._url}/{path}"

    def signed_link(self, path: str) -> str | None:
        """Returns a link, or None after a second: signing may ask a service for credentials, and alerts can't wait."""
        if time.monotonic() < self._unsigned_until:
            return None
        link: Future[str] = Future()
        Thread(target=self._sign, args=[path, link], daemon=True).start()
        try:
            return link.result(_SECONDS_TO_SIGN)
        except OSError as error:
            log.warning("alerts go without links for now, since none can be signed: %s", str(error) or "no answer")
            self._unsigned_until = time.monotonic() + _SECONDS_WITHOUT_SIGNING
            link.add_done_callback(self._resume_signing)
            return None

    def put(self, path: str, content: bytes | None) -> None:
        with self._errors():
            if content is not None:
                self._store.put(path, content)
                return
            with suppress(FileNotFoundError):
                self._store.delete(path)

    def read(self, path: str) -> bytes:
        with self._errors():
            return bytes(self._store.get(path).bytes())

    def read_range(self, path: str, start: int, end: int, version: str | None) -> bytes:
        """Returns some of the file's bytes. It fails if the file is no longer that version."""
        options = {"range": (start, end)} | ({"if_match": version} if version else {})
        with self._errors():
            return bytes(self._store.get(path, options=options).bytes())

    def find(self, path: str) -> Stored | None:
        with suppress(FileNotFoundError), self._errors():
            return _stored(self._store.head(path))
        return None

    def files(self, folder: str = "") -> Iterator[Stored]:
        with self._errors():
            for page in self._store.list(folder or None, chunk_size=1000):
                yield from map(_stored, page)

    def _sign(self, path: str, link: Future[str]) -> None:
        import obstore

        try:
            with self._errors():
                link.set_result(obstore.sign(self._store, "GET", path, _LINK_LIFE))
        except OSError as error:
            link.set_exception(error)

    def _resume_signing(self, late: Future[str]) -> None:
        if not late.exception():
            self._unsigned_until = 0.0

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Turns every error into an OSError. Whatever is wrong, someone can mend it, so no dump is given up."""
        try:
            yield
        except Exception as error:
            kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
            raise kind(f"{self._url}: {self._describe(error)}") from None

    def _describe(self, error: Exception) -> str:
        """Returns the error's text without queries or the answer's body, which may hold signatures and tokens."""
        text = str(error).partition("\n\nDebug source")[0]
        code = re.search(r"<Code>(\w+)</Code>", text)
        text = re.sub(r"\?\S+", "", text.partition("<")[0])
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "...")
        return " ".join([*text.split(), *(code.groups() if code else ())])[:500]


def _stored(found: Mapping[str, Any]) -> Stored:
    return Stored(found["path"], found["size"], round(found["last_modified"].timestamp() * SECOND), found["e_tag"])

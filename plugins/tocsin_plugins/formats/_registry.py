"""This module is a client for the few requests to a Schema Registry that reading and writing take.

Confluent's client would replace only `_ask` and `_client`. It blocks its caller while it retries, can't tell an id that
is missing from credentials that are refused, and is slower to import.
"""

import re
import ssl
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from threading import Thread
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote, urlsplit
from uuid import UUID

import httpx
import msgspec

from tocsin.columns import Blobs
from tocsin.plugin import Retry, Use
from tocsin_plugins.formats._frames import SchemaId, by_frame, schema_id

S = TypeVar("S")

_CONTEXT = re.compile(r":\.[^:]*:")
_MOST_REFERENCES = 1000
_MOST_REFUSALS = 10_000
_WAIT_SECONDS = 0.2
"""The worker stands still for an answer for this long at most."""
_RETRY_SECONDS = 1.0
_REFUSAL_SECONDS = 60.0
_SUBJECT_NOT_FOUND, _VERSION_NOT_FOUND, _SCHEMA_NOT_FOUND = 40401, 40402, 40403
_MOST_SUBJECTS_TRIED = 20


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    url: str
    username: str | None = None
    password: str = ""
    token: str | None = None
    ca: str | None = None
    certificate: str | None = None
    key: str | None = None


class Registered(NamedTuple):
    """A schema as the registry has it."""

    text: str
    references: list[tuple[str, str]]
    """These are the names and texts of all that it refers to, each after those that it refers to itself."""


class Registry(Generic[S]):
    """A Schema Registry, as one topic's keys or values use it. It fetches on a thread, so it can't hang the worker."""

    def __init__(self, use: Use, kind: str, parse: Callable[[Registered], S]) -> None:
        """Raises ValueError for wrong settings.

        `kind` is the registry's `schemaType`, which is also the format's name. `parse` runs on the thread, once for
        each schema, and raises ValueError for one that is of no use.
        """
        if not use.registry:
            raise ValueError("set url under [registry] in the settings, or give the plan a SCHEMA 'file'")
        try:
            self._client = _client(msgspec.convert(use.registry, _Settings))
        except (ValueError, OSError, httpx.InvalidURL) as error:
            raise ValueError(f"[registry]: {error}") from None
        self._name = f"the Schema Registry at {self._client.base_url.netloc.decode()}"
        self._subject = f"{use.topic}-{'key' if use.is_key else 'value'}"
        self._kind, self._parse = kind, parse
        self._clause = "KEY FORMAT" if use.is_key else "FORMAT"
        self._schemas: dict[SchemaId, S] = {}
        self._refusals: dict[SchemaId, tuple[str, float]] = {}
        """This says why an id is of no use, and when that was found."""
        self._fetching: Thread | None = None
        self._trouble: str | None = None
        self._kinds: dict[bytes, str] = {}
        self._silent_until = 0.0

    def schema(self, frame: bytes) -> S:
        """Returns the schema that a prepared payload's frame names. Raises ValueError if there is none to read with."""
        if (id := schema_id(frame)) is None:
            if frame[:1] > b"\0":
                raise ValueError(f"the magic byte is {frame[0]}, where a Schema Registry's messages have 0")
            raise ValueError("the payload doesn't start with a schema's id" if frame else "the payload is empty")
        if id not in self._schemas:
            raise ValueError(self._refusals.get(id, (f"there is no schema {id}",))[0])
        return self._schemas[id]

    def prepare(self, payloads: Sequence[bytes]) -> None:
        """Starts to fetch the payloads' schemas, and raises Retry until each is known, or known to be of no use."""
        ids = map(schema_id, by_frame(Blobs.of(payloads)))
        if not (unknown := [id for id in ids if id is not None and id not in self._schemas]):
            return
        if self._fetching is None or not self._fetching.is_alive():
            stale = time.monotonic() - _REFUSAL_SECONDS
            if not (wanted := [id for id in unknown if id not in self._refusals or self._refusals[id][1] < stale]):
                return
            if len(self._refusals) > _MOST_REFUSALS:
                self._refusals = {id: self._refusals[id] for id in unknown if id in self._refusals}
            for id in wanted:
                self._refusals.pop(id, None)
            self._fetching = Thread(target=self._fetch, args=[wanted], name="registry", daemon=True)
            self._fetching.start()
        self._fetching.join(_WAIT_SECONDS)
        if any(id not in self._schemas and id not in self._refusals for id in unknown):
            raise Retry(self._trouble or f"{self._name} is yet to answer")

    def kind(self, frame: bytes) -> str | None:
        """Returns the `schemaType` that a frame names, for a hint. It is None if the registry doesn't soon say.

        No record waits on it for more than a moment, and after a question in vain it asks none for a minute.
        """
        if frame not in self._kinds and time.monotonic() > self._silent_until and (id := schema_id(frame)):
            self._silent_until = time.monotonic() + _REFUSAL_SECONDS
            (asking := Thread(target=self._fetch_kind, args=[frame, id], name="registry", daemon=True)).start()
            asking.join(_WAIT_SECONDS)
        return self._kinds.get(frame)

    def _fetch_kind(self, frame: bytes, id: SchemaId) -> None:
        with suppress(Retry):
            status, answer = self._find(id)
            if status == 200:
                self._kinds[frame], self._silent_until = _kind_of(answer), 0.0

    def probe(self) -> str:
        self._require_rights()
        return f"{self._name} answers"

    def register(self, text: str, references: Sequence[Mapping[str, Any]] = ()) -> int:
        """Returns the schema's id, and registers it if need be. Blocks, and raises Retry or, if refused, ValueError."""
        path = f"subjects/{quote(self._subject, safe='')}"
        body = {"schema": text, "schemaType": self._kind, "references": references}
        if self._kind == "AVRO" and not references:
            body = {"schema": text}  # Registries from before the other kinds refuse the other members.
        try:
            # Looking it up takes no right to write.
            status, answer = self._ask(path, body, expected=(404,))
            if status != 200:
                status, answer = self._ask(f"{path}/versions", body, expected=(401, 403, 409, 422))
        except Retry:
            time.sleep(_RETRY_SECONDS)
            raise
        if status != 200 or not isinstance(answer.get("id"), int):
            raise ValueError(f"{self._name} refuses the schema of {self._subject}: {str(answer.get('message'))[:300]}")
        return int(answer["id"])

    def _fetch(self, ids: list[SchemaId]) -> None:
        """Runs on the thread. An id is given up only if the registry denies it twice, in the same way."""
        try:
            if absent := {id: status for id in ids if (status := self._load(id)) != 200}:
                time.sleep(_RETRY_SECONDS)  # A replica may be a moment behind the one that gave the id out.
                if 403 in absent.values():
                    self._require_rights()
                for id, before in absent.items():
                    if self._load(id) == before:
                        doubt = ", or none that these credentials may read" if before == 403 else ""
                        self._refusals[id] = f"{self._name} has no schema {id}{doubt}", time.monotonic()
            self._trouble = None
        except Retry as retry:
            self._trouble = str(retry)
            time.sleep(_RETRY_SECONDS)

    def _require_rights(self) -> None:
        """Raises Retry unless the credentials can read some schema that the topic may use.

        A registry with ACLs, such as Redpanda's, answers 403 for an id that doesn't exist. Only another answer tells
        that from credentials that are refused.
        """
        if any(self._find(id)[0] == 200 for id in list(self._schemas)[-3:]):
            return
        if self._may_read(self._subject):
            return
        # A producer can name subjects after its records instead. Those of other topics would prove nothing.
        subjects = self._ask("subjects", expected=(403,))[1].get("items", ())
        of_records = [name for name in map(str, subjects) if not name.endswith(("-key", "-value"))]
        if not any(map(self._may_read, of_records[:_MOST_SUBJECTS_TRIED])):
            raise Retry(f"{self._name} answers 403: check the credentials, and their right to read {self._subject}")

    def _may_read(self, subject: str) -> bool:
        """Whether the credentials may read a subject. Rights are checked before existence, so a 404 counts too."""
        return self._look_up(f"subjects/{quote(subject, safe='')}/versions/latest")[0] != 403

    def _look_up(self, path: str) -> tuple[int, dict[str, Any]]:
        """Returns an answer of 200, 403, or a 404 that is about what was asked for. Raises Retry for any other."""
        status, answer = self._ask(path, expected=(403, 404))
        if status == 404 and answer["error_code"] not in (_SUBJECT_NOT_FOUND, _VERSION_NOT_FOUND, _SCHEMA_NOT_FOUND):
            raise Retry(f"{self._name} answers 404: check its url")
        return status, answer

    def _find(self, id: SchemaId) -> tuple[int, dict[str, Any]]:
        """Asks for a schema. An id is unique only within a context, which the registry finds by the subject."""
        if isinstance(id, UUID):
            # A registry that has no GUIDs doesn't know this path. That says as much as "no such schema".
            return self._ask(f"schemas/guids/{id}", expected=(403, 404))
        found = self._look_up(f"schemas/ids/{id}?subject={quote(self._subject, safe='')}&referenceFormat=qualified")
        # The producer may name subjects after its records, and not every registry then looks further by itself.
        return found if found[0] == 200 else self._look_up(f"schemas/ids/{id}")

    def _load(self, id: SchemaId) -> int:
        """Fetches one schema, keeps it or why it is of no use, and returns the status of the answer."""
        status, answer = self._find(id)
        if status != 200:
            return status
        try:
            if (kind := _kind_of(answer)) != self._kind:
                raise ValueError(f"it is {kind}, and not {self._kind}, so write {self._clause} {kind}")
            self._schemas[id] = self._parse(Registered(answer["schema"], self._referenced(answer, set())))
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            self._refusals[id] = f"schema {id} can't be used: {error}", time.monotonic()
        return status

    def _referenced(self, answer: dict[str, Any], seen: set[tuple[str, str]]) -> list[tuple[str, str]]:
        """Returns `Registered.references`. A subject that names no context is in that of its referrer."""
        texts = []
        context = found[0] if (found := _CONTEXT.match(answer.get("subject") or "")) else ""
        for reference in answer.get("references") or ():
            name, subject = reference["name"], reference["subject"]
            subject = subject if _CONTEXT.match(subject) else context + subject
            path = f"subjects/{quote(subject, safe='')}/versions/{int(reference['version'])}"
            if (name, path) not in seen:
                seen.add((name, path))
                if len(seen) > _MOST_REFERENCES:
                    raise ValueError(f"it has over {_MOST_REFERENCES:,} references")
                _, inner = self._ask(f"{path}?deleted=true")
                texts += [*self._referenced(inner | {"subject": subject}, seen), (name, inner["schema"])]
        return texts

    def _ask(self, path: str, body: Any = None, expected: Collection[int] = ()) -> tuple[int, dict[str, Any]]:
        """Returns the status and the JSON of a success or an expected refusal, and raises Retry for anything else.

        An answer that is a list comes under the name `items`.
        """
        try:
            response = self._client.request("GET" if body is None else "POST", path, json=body)
        except httpx.HTTPError as error:
            detail = error if isinstance(error, httpx.ConnectError) else type(error).__name__
            raise Retry(f"{self._name} can't be reached: {detail}") from None
        try:
            answer = msgspec.json.decode(response.content, type=dict[str, Any] | list[Any])
        except (ValueError, RecursionError):
            answer = {}
        status = response.status_code
        answer = {"items": answer} if isinstance(answer, list) else answer
        if status == 200 and answer.keys() & {"schema", "id", "items"}:
            return status, answer
        # A proxy's 404 says nothing about a schema. A registry's own 403 need not have an error code.
        if status in expected and ("error_code" in answer or status == 403):
            return status, answer
        if status in (401, 403):
            raise Retry(f"{self._name} answers {status}: check the credentials")
        advice = ": check its url" if status < 429 else ""
        raise Retry(f"{self._name} answers {status}{advice}")


def _kind_of(answer: dict[str, Any]) -> str:
    return str(answer.get("schemaType") or "AVRO")[:20]


def _client(settings: _Settings) -> httpx.Client:
    if urlsplit(settings.url).scheme not in ("http", "https"):
        raise ValueError("url must start with http:// or https://")
    tls = ssl.create_default_context(cafile=settings.ca) if settings.ca else httpx.create_ssl_context()
    if settings.certificate:
        tls.load_cert_chain(settings.certificate, settings.key)
    headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
    if settings.token:
        headers["Authorization"] = f"Bearer {settings.token}"
    auth = (settings.username, settings.password) if settings.username else None
    return httpx.Client(base_url=settings.url, auth=auth, headers=headers, verify=tls, timeout=10)

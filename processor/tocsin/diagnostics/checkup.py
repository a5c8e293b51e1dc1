"""This module notices a DECLARE that doesn't fit its input, whose rules would otherwise just never fire."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

from tocsin.columns import null_positions
from tocsin.diagnostics.summary import UNREADABLE, Summary, Symptom
from tocsin.guards.failures import Listening
from tocsin.language.model.sources import Source
from tocsin.plugin import Decoded, DocumentReader, Path, did_you_mean, members, quote

ABSENT = Symptom("absent_field", "the field {subject} is missing from {cases} records", share=1)
NO_ITEMS = Symptom("nothing_exploded", "EXPLODE finds no items in {cases} messages of {subject}", share=1)
REFUSED = Symptom("refused", "{cases} records of {subject} are bad records")

_LOOKS, _PAYLOADS_A_LOOK = 100, 3
_MOST_NAMES = 1000


class Checkup:
    """A checkup watches one source's decoded batches. Once each field has been seen, it costs nothing but a count."""

    def __init__(self, source: Source, summary: Summary) -> None:
        self._source = source
        self._summary = summary
        self._unseen = {place: declared for place, declared in enumerate(source.declared) if not declared.in_folder}
        self._has_items = source.explode is None
        self._reader = DocumentReader((), source.explode)
        self._names: set[str] = set()
        self._looks = 0
        self._taken = 0
        self._damaged: set[str] = set()
        """These fields have had an unreadable value. Only they are watched for more."""

    def fields(self, decoded: Decoded, payloads: Sequence[Any], parse: Callable[[Any], Any] | None) -> None:
        """Counts the fields that have never been present. Call it for each batch, before defaults are filled in.

        `parse` makes a document of a payload, or raises ValueError. It is used to suggest the name that was meant.
        """
        if self._has_items and not self._unseen:
            return
        source, readable = self._source, len(decoded.columns[0]) - len(decoded.refused)
        looking = self._looks < _LOOKS
        self._looks += 1
        if parse and looking:
            with Listening(lambda _: None):  # The decoder has reported the same failures already.
                self._learn_names(payloads[:_PAYLOADS_A_LOOK], parse)
        if source.explode and not self._has_items:
            self._has_items = bool(decoded.columns[0])
            hint = self._hint(source.explode.text) if looking else ""
            self._summary.watch(NO_ITEMS, source.name, 0 if self._has_items else len(payloads), len(payloads), hint)
        if not readable:
            return
        for place, declared in list(self._unseen.items()):
            field, column = declared.field, decoded.columns[place]
            sought = field.location.undotted.text
            nulls = column.count(field.null) if field.length else len(null_positions(column))
            seen = nulls < len(column) or field.name in decoded.unreadable
            seen = seen or (not declared.header and sought in self._names)
            hint = "" if seen or not looking or declared.header else self._hint(sought)
            self._summary.watch(ABSENT, f"{source.name}.{field.name}", 0 if seen else readable, readable, hint)
            if seen:
                del self._unseen[place]

    def faults(self, decoded: Decoded, position: Callable[[int], str]) -> None:
        """Counts the bad records, and the unreadable values of the others. `position` says where a record is."""
        summary, refused = self._summary, decoded.refused
        hint = f"for one: {refused[min(refused)]}" if refused else ""
        summary.watch(REFUSED, self._source.name, len(refused), len(decoded.columns[0]), hint)
        taken = len(decoded.columns[0]) - len(refused)
        for name in sorted(self._damaged.union(decoded.unreadable)):
            subject = f"{self._source.name}.{name}"
            if name not in self._damaged:
                self._damaged.add(name)
                summary.watch(UNREADABLE, subject, 0, self._taken)
            faults = {n: fault for n, fault in sorted(decoded.unreadable.get(name, {}).items()) if n not in refused}
            mistyped = [n for n, fault in faults.items() if not fault.is_placeholder]
            summary.mistyped[subject] += len(mistyped)
            hint = next((f"for one, at {position(n)}: {faults[n].reason}" for n in mistyped or faults), "")
            summary.watch(UNREADABLE, subject, len(faults), taken, hint)
        self._taken += taken

    def _learn_names(self, payloads: Iterable[Any], parse: Callable[[Any], Any]) -> None:
        for payload in payloads:
            try:
                document = parse(payload)
                scopes = next(iter(self._reader.scopes(document)), (document,))
            except ValueError:
                continue
            names = (Path.of(*steps).undotted.text for scope in scopes for steps, _ in members(scope))
            self._names.update(islice(names, max(0, _MOST_NAMES - len(self._names))))

    def _hint(self, sought: str) -> str:
        names = sorted(self._names - {declared.field.location.undotted.text for declared in self._source.declared})
        # A member's name may be a masked value, as in an object that is keyed by card.
        has_secrets = self._source.has_secrets
        if nested := next((name for name in names if name.lower().endswith(f".{sought.lower()}")), None):
            return "it is nested, so it needs a PATH" if has_secrets else f"did you mean PATH {quote(nested)}?"
        listed = f"they have {quote(', '.join(names))}" if names and not has_secrets else ""
        return did_you_mean(sought, names) or listed

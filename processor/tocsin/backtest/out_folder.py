"""`OutFolder` writes a backtest's firings, dumps, streams and dead letters to the folder of --out."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import msgspec

from tocsin.common.errors import UsageError
from tocsin.engine.outputs import Outputs
from tocsin.files.dumps.container import file_bytes
from tocsin.files.dumps.store import FolderStore
from tocsin.language.model.plan import Plan
from tocsin.language.model.sources import sources_of
from tocsin.language.model.streams import Stream
from tocsin.plugin import Capture, format_time, path_name

_MANIFEST = ".tocsin-backtest"
_MOST_RECORDS_HELD = 5_000_000


class OutFolder(ExitStack):
    """This writes to the folder until it is closed. It removes what an earlier backtest wrote, and nothing else."""

    def __init__(self, folder: Path, plan: Plan, streams: bool) -> None:
        super().__init__()
        self._folder = folder
        self._plan = plan
        self._store = FolderStore(folder / "dumps", durable=False)
        self._written: set[str] = set()
        self._rewritten: dict[str, Capture] = {}
        """A dump that has been replaced once is likely to be again, so its last content is written at the end."""
        self._records_held = 0
        self.callback(self._write_rewritten)
        try:
            (folder / "dumps").mkdir(parents=True, exist_ok=True)
            self._clear()
            self._manifest = self.enter_context((folder / _MANIFEST).open("w"))
        except OSError as error:
            raise UsageError(f"can't write to {folder}: {error.strerror}") from None
        self._firings = self._open("firings.jsonl")
        self._bad: IO[bytes] | None = None
        self._streams = {name: self._open(f"streams/{_file_name(name)}.jsonl") for name in plan.streams if streams}

    def add(self, outputs: Outputs) -> None:
        _write(self._firings, [fired.firing.to_json() for fired in outputs.firings if fired.listed])
        for path, content in outputs.files.items():
            self._add_file(path, content)
        for name, records in outputs.records.items():
            stream, masker = self._plan.streams[name], self._plan.masker
            objects = [masker.record(stream, row) for _, row in records]
            if not _is_bare_signal(stream):
                key_name, time_name = _unused("_key", stream), _unused("_time", stream)
                keys = {key: masker.key(stream, key) for key in {key for key, _ in records}}
                for shown, (key, _), time in zip(objects, records, outputs.times[name], strict=True):
                    shown[key_name], shown[time_name] = keys[key], format_time(time)
            _write(self._streams[name], objects)

    def add_dead_letter(self, letter: dict[str, Any]) -> None:
        self._bad = self._bad or self._open("dead-letters.jsonl")
        _write(self._bad, [letter])

    def _add_file(self, path: str, content: bytes | Capture | None) -> None:
        if replaced := self._rewritten.pop(path, None):
            self._records_held -= len(replaced.records)
        is_rewritten = f"dumps/{path}" in self._written
        if is_rewritten and isinstance(content, Capture) and self._records_held < _MOST_RECORDS_HELD:
            self._rewritten[path] = content
            self._records_held += len(content.records)
        else:
            self._note(f"dumps/{path}")
            self._store.put(path, None if content is None else file_bytes(content))

    def _write_rewritten(self) -> None:
        for path, content in self._rewritten.items():
            self._store.put(path, file_bytes(content))

    def _open(self, path: str) -> IO[bytes]:
        self._note(path)
        (self._folder / path).parent.mkdir(exist_ok=True)
        return self.enter_context((self._folder / path).open("wb"))

    def _note(self, path: str) -> None:
        if path not in self._written:
            self._written.add(path)
            print(json.dumps(path), file=self._manifest, flush=True)

    def _clear(self) -> None:
        if not (manifest := self._folder / _MANIFEST).exists():
            return
        for line in manifest.read_text().splitlines():
            file = self._folder / json.loads(line)
            if file.resolve().is_relative_to(self._folder.resolve()):
                file.unlink(missing_ok=True)


def _is_bare_signal(stream: Stream) -> bool:
    """Tells whether the records have only their numbers, and neither a key nor a real time, as in RQL."""
    numbered = all(source.can_repeat and source.time_field is None for source in sources_of(stream))
    return numbered and stream.interval is not None and not stream.keys


def _unused(name: str, stream: Stream) -> str:
    """Returns the name, with as many more underscores in front as keep it apart from the stream's fields."""
    return _unused(f"_{name}", stream) if any(field.name == name for field in stream.fields) else name


def _file_name(stream: str) -> str:
    return stream if stream.isidentifier() else path_name(stream)


def _write(file: IO[bytes], objects: list[dict[str, Any]]) -> None:
    file.write(msgspec.json.Encoder().encode_lines(objects))

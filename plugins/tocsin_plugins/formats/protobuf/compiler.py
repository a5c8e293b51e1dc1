"""This module turns a schema and the files that it imports into descriptors.

Text goes to the protoc that comes with grpcio-tools. A registry's text is outside input, so protoc runs in a child
process, and looks for imports only in a folder that has nothing but the schema's own files.
"""

import base64
import re
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from tocsin.plugin import Retry, did_you_mean, quote
from tocsin_plugins.formats.protobuf.imports import imports_of, is_plain_path

_MOST_BYTES = 2**24
_PATIENCE_SECONDS = 60
_ROOT = "(schema)"
"""This is the name of the schema's own file. No import can have it."""
_BUILT_IN = re.compile(r"(google/(?:protobuf|type|api|rpc)|confluent(?:/types?)?)/([a-z_]+)\.proto")
_BASE64 = re.compile(rb"[A-Za-z0-9+/]+={0,2}")
# Confluent's registry spells a map out as a message with this option, which protoc refuses to be told.
_MAP_ENTRY_OPTION = re.compile(rb"\boption\s+map_entry\s*=\s*true\s*;")
_MAP_ENTRY_MARK = 536_870_901


class Schema:
    """A compiled .proto file."""

    def __init__(self, text: bytes, imported: Mapping[str, bytes]) -> None:
        """Takes each file as text, or as a descriptor in base64. Raises ValueError, or Retry if protoc couldn't run."""
        files = _descriptors({**imported, _ROOT: text})
        self._file, self._pool = files[_ROOT], DescriptorPool()
        try:
            for name in TopologicalSorter({name: file.dependency for name, file in files.items()}).static_order():
                self._pool.Add(files[name])
        except CycleError:
            raise ValueError("its files import each other") from None
        except (TypeError, ValueError) as error:  # The library raises a TypeError for a bad descriptor.
            raise ValueError(f"it is not a Protobuf schema: {str(error)[:300]}") from None

    def message_at(self, indexes: Sequence[int]) -> Descriptor:
        """Returns the message at a position in the file, then at a position within that one, and so on."""
        names, messages = [self._file.package], self._file.message_type
        for index in indexes:
            if not 0 <= index < len(messages):
                raise ValueError(f"the schema has no message{f' at {list(indexes)}' if any(indexes) else ''}")
            names.append(messages[index].name)
            messages = messages[index].nested_type
        return self._pool.FindMessageTypeByName(".".join(filter(None, names)))

    def message_named(self, name: str) -> Descriptor:
        """Returns a message of the file, or by its full name a message of an import. Raises ValueError."""
        for full_name in (f"{self._file.package}.{name}", name.removeprefix(".")):
            with suppress(KeyError):
                return self._pool.FindMessageTypeByName(full_name)
        names = [message.name for message in self._file.message_type]
        hint = did_you_mean(name, names) or f"it has {', '.join(names[:10]) or 'none'}"
        raise ValueError(f"it has no message {quote(name)}; {hint}")


def _descriptors(files: Mapping[str, bytes]) -> dict[str, FileDescriptorProto]:
    """Returns the descriptors of the root, and of all that it imports."""
    if sum(map(len, files.values())) > _MOST_BYTES:
        raise ValueError(f"it is over {_MOST_BYTES >> 20} MiB, with its imports")
    ready: dict[str, FileDescriptorProto] = {}
    texts: dict[str, bytes] = {}
    wanted = [_ROOT]
    for name in wanted:
        if name in ready or name in texts:
            continue
        if name in files and not _BASE64.fullmatch(files[name]):
            texts[name] = files[name]
            wanted += imports_of(files[name])
        else:
            ready[name] = _decoded(name, files[name]) if name in files else _built_in(name)
            wanted += map(str, ready[name].dependency)
    return ready | _compiled(texts, ready.values()) if texts else ready


def _decoded(name: str, text: bytes) -> FileDescriptorProto:
    try:
        file = FileDescriptorProto.FromString(base64.b64decode(text))
    except (DecodeError, ValueError):
        raise ValueError("it is neither .proto text nor a descriptor in base64") from None
    file.name = name
    return file


def _built_in(name: str) -> FileDescriptorProto:
    """Returns one of Google's or Confluent's files, which schemas import without a reference."""
    if found := _BUILT_IN.fullmatch(name):
        package = found[1].replace("/", ".").replace("confluent", "confluent_kafka.schema_registry.confluent")
        with suppress(ModuleNotFoundError):
            return FileDescriptorProto.FromString(import_module(f"{package}.{found[2]}_pb2").DESCRIPTOR.serialized_pb)
    raise ValueError(f"it imports {name[:200]!r}, which can't be found")


def _compiled(texts: Mapping[str, bytes], ready: Iterable[FileDescriptorProto]) -> dict[str, FileDescriptorProto]:
    for name in texts.keys() - {_ROOT}:
        if not is_plain_path(name) or any(str(parent) in texts for parent in Path(name).parents):
            raise ValueError(f"{quote(name)} can't be the name of an import")
    try:
        with TemporaryDirectory(prefix="tocsin-") as folder:
            files = _run_protoc(Path(folder), texts, FileDescriptorSet(file=ready)).file
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Retry(f"a Protobuf schema couldn't be compiled: {error}") from None
    for message in (message for file in files for message in _messages(file.message_type)):
        # A message's index counts only the messages that the text spells out.
        message.nested_type.sort(key=lambda nested: nested.options.map_entry)
        if [reserved.start for reserved in message.reserved_range] == [_MAP_ENTRY_MARK]:
            message.options.map_entry = True
    return {file.name: file for file in files}


def _run_protoc(folder: Path, texts: Mapping[str, bytes], ready: FileDescriptorSet) -> FileDescriptorSet:
    sources, given, made = folder / "sources", folder / "given", folder / "made"
    for name, text in texts.items():
        (sources / name).parent.mkdir(parents=True, exist_ok=True)
        (sources / name).write_bytes(_MAP_ENTRY_OPTION.sub(b"reserved %d;" % _MAP_ENTRY_MARK, text))
    given.write_bytes(ready.SerializeToString())
    command = [sys.executable, "-P", "-m", "grpc_tools.protoc", f"--proto_path={sources}", "--include_imports"]
    command += [f"--descriptor_set_in={given}", f"--descriptor_set_out={made}", *(f"{sources / n}" for n in texts)]
    # In a session of its own, it outlives a Ctrl-C that is meant for the worker.
    run = subprocess.run(command, input=b"", capture_output=True, timeout=_PATIENCE_SECONDS, start_new_session=True)
    if -run.returncode in (signal.SIGKILL, signal.SIGTERM):
        raise OSError("protoc was stopped")
    if run.returncode:
        lines = run.stderr.decode(errors="replace").replace(f"{sources}/", "").splitlines()
        faults = [line for line in lines if re.match(r"[^:]+:\d+:\d+: (?!warning)", line)] or lines[-1:]
        reason = re.sub(rf"^{re.escape(_ROOT)}:(\d+):\d+", r"line \1", faults[0]) if faults else "protoc failed on it"
        raise ValueError(f"it is not a Protobuf schema: {reason[:300]}")
    try:
        return FileDescriptorSet.FromString(made.read_bytes())
    except DecodeError:
        raise ValueError("it is nested too deeply") from None


def _messages(messages: Iterable[DescriptorProto]) -> Iterator[DescriptorProto]:
    """Yields each message, and afterwards those within it."""
    for message in messages:
        yield message
        yield from _messages(message.nested_type)

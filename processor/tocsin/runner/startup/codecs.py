"""Opens the decoders of a worker's sources, and the encoders of its outputs."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from tocsin.columns import Key
from tocsin.diagnostics.summary import Summary
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.kafka.inputs.formats import Registry, encoder, key_encoder
from tocsin.language.model.plan import Plan


class Codecs:
    """Opens each at its first use. It is kept when the worker starts over, since the registry may be away then."""

    def __init__(self, plan: Plan, registry: Registry, summary: Summary) -> None:
        self._plan, self._registry, self._summary = plan, registry, summary
        self._outputs = [(name, plan.streams[name], output) for name, output in plan.outputs.items()]

    @cached_property
    def decoders(self) -> list[SourceDecoder]:
        return [SourceDecoder(source, self._registry, self._summary) for source in self._plan.sources if source.topic]

    @cached_property
    def encoders(self) -> dict[str, Callable[[Sequence[Any]], bytes]]:
        return {name: encoder(out.format.value, s.fields, out.topic, self._registry) for name, s, out in self._outputs}

    @cached_property
    def key_encoders(self) -> dict[str, Callable[[Key], bytes | None]]:
        return {name: key_encoder(s, out.topic, out.format, self._registry) for name, s, out in self._outputs}

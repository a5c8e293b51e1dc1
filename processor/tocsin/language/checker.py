"""Text to checked plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter

from tocsin.language import limits, syntax
from tocsin.language.catalog import Catalog
from tocsin.language.check_declare import check_declare
from tocsin.language.check_flows import check_flows
from tocsin.language.check_rules import check_rule
from tocsin.language.check_select import check_select
from tocsin.language.errors import Mistake, Place, PlanError, unknown
from tocsin.language.parser import parse
from tocsin.language.plan import Flow, Plan, Rule
from tocsin.language.scope import Scope
from tocsin.language.streams import Select, Stream

_MISTAKES_SHOWN = 20


def check(text: str, catalog: Catalog, origin: str = "plan") -> Plan:
    """Raises PlanError, with a mistake for each wrong statement that doesn't depend on another."""
    checker = _Checker(Scope(catalog, origin))
    with checker.collecting():
        flows = checker.check(parse(text))
    if checker.mistakes:
        raise PlanError(checker.mistakes[:_MISTAKES_SHOWN], text, origin)
    scope = checker.scope
    return Plan(
        text,
        catalog,
        checker.streams,
        tuple(checker.rules.values()),
        flows,
        scope.variables,
        scope.longest_duration,
        tuple(scope.notes),
    )


class _Checker:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.mistakes: list[Mistake] = []
        self._written: dict[str, syntax.Declare | syntax.Select] = {}
        self.streams: dict[str, Stream] = {}
        self.rules: dict[tuple[str, str], Rule] = {}
        self._claims: dict[str, Rule] = {}

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except Mistake as mistake:
            self.mistakes.append(mistake)

    def check(self, statements: list[syntax.Statement]) -> tuple[Flow, ...]:
        for statement in statements:
            with self.collecting():
                if isinstance(statement, syntax.Definition):
                    self.scope.define(statement)
                elif isinstance(statement, syntax.Directive):
                    keyword = statement.keyword.text.upper()
                    self.scope.notes.append(f"{keyword} does nothing; INTO TOPIC is how a stream is kept")
                elif isinstance(statement, syntax.Declare | syntax.Select):
                    self._name_stream(statement)
        if self.mistakes:
            return ()
        if not self._written:
            raise Mistake(Place(1, 1), "the plan has no stream", "DECLARE temp DOUBLE STREAM readings TOPIC 'sensors'")
        for written in self._parents_first():
            with self.collecting():
                self._check_stream(written)
        for statement in statements:
            if isinstance(statement, syntax.Rule):
                with self.collecting():
                    self._check_rule(statement)
        self._check_loops()
        return check_flows(list(self.streams.values()), list(self.rules.values()), self._place)

    def _place(self, stream: Stream) -> Place:
        return self._written[stream.name].name.place

    def _name_stream(self, written: syntax.Declare | syntax.Select) -> None:
        name = written.name
        if earlier := self._written.get(name.text):
            raise Mistake(name.place, f"there is already a stream {name.text}, in line {earlier.name.place.line}")
        if len(self._written) == limits.STREAMS:
            raise Mistake(name.place, f"a plan has at most {limits.STREAMS} streams")
        self._written[name.text] = written

    def _parents_first(self) -> list[syntax.Declare | syntax.Select]:
        graph = {
            n: [s.text for s in syntax.stream_names(w.streams)] if isinstance(w, syntax.Select) else []
            for n, w in self._written.items()
        }
        try:
            return [self._written[name] for name in TopologicalSorter(graph).static_order() if name in graph]
        except CycleError as error:
            cycle = error.args[1]
            message = f"{cycle[0]} is derived from itself: {' -> '.join(cycle)}"
            raise Mistake(self._written[cycle[0]].name.place, message) from None

    def _stream(self, name: syntax.Name) -> Stream | None:
        """None for a stream that has a mistake of its own."""
        if name.text not in self._written:
            raise unknown(name.place, f"there is no stream {name.text}", name.text, self._written)
        return self.streams.get(name.text)

    def _check_stream(self, written: syntax.Declare | syntax.Select) -> None:
        if isinstance(written, syntax.Declare):
            self.streams[written.name.text] = check_declare(written, self.scope)
        elif all(map(self._stream, syntax.stream_names(written.streams))):
            self.streams[written.name.text] = check_select(written, self.streams, self.scope)

    def _check_rule(self, written: syntax.Rule) -> None:
        name = written.name
        if (stream := self._stream(written.stream)) is None:
            return
        if (stream.name, name.text) in self.rules:
            raise Mistake(name.place, f"{stream.name} already has a rule {name.text}")
        if len(self.rules) == limits.RULES:
            raise Mistake(name.place, f"a plan has at most {limits.RULES:,} rules")
        rule = self.rules[stream.name, name.text] = check_rule(written, stream, self.scope)
        for step, call in zip(rule.steps, written.actions, strict=True):
            if claim := step.needs.claim:
                if other := self._claims.get(claim.lower()):
                    message = f"the name {claim} is taken by rule {other.name} on {other.stream.name}"
                    hint = (
                        "give each its own rule"
                        if other is rule
                        else "rename a rule or a stream; letter case doesn't count"
                    )
                    raise Mistake(call.name.place, message, hint)
                self._claims[claim.lower()] = rule

    def _check_loops(self) -> None:
        writers = [(s, s.output.topic) for s in self.streams.values() if isinstance(s, Select) and s.output]
        graph: TopologicalSorter[str | None] = TopologicalSorter()
        for select, topic in writers:
            graph.add(topic, *(source.topic for source in select.sources))
        try:
            graph.prepare()
        except CycleError as error:
            select, topic = next(writer for writer in writers if writer[1] in error.args[1])
            message = f"what {select.name} writes to topic {topic!r} would come back to it for ever"
            raise Mistake(self._place(select), message, "write to another topic") from None

"""This module is the checker's entry point: `check` turns a plan's text into a `Plan`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePath

from tocsin.language import limits
from tocsin.language.catalog import Catalog
from tocsin.language.check.carried import with_carried
from tocsin.language.check.declare import check_declare
from tocsin.language.check.index import check_index
from tocsin.language.check.inhibitors import InhibitorCheck, notes_on_inhibitors
from tocsin.language.check.lookups import check_table
from tocsin.language.check.masks import masked_targets
from tocsin.language.check.rules import check_rule
from tocsin.language.check.scope import Scope
from tocsin.language.check.select import check_select
from tocsin.language.check.sequences import check_sequence
from tocsin.language.check.sessions import notes_on_dates, notes_on_episodes
from tocsin.language.check.stages import check_stages
from tocsin.language.errors import Mistake, Place, PlanError, unknown
from tocsin.language.model.carried import roots_with_coordinates
from tocsin.language.model.masks import Masker
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Index
from tocsin.language.model.rules import Rule
from tocsin.language.model.sources import Source, sources_of
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Select, Stream
from tocsin.language.syntax import tree
from tocsin.language.syntax.parser import parse

_MISTAKES_SHOWN = 20

Written = tree.Declare | tree.Select | tree.Index | tree.Sequence


def check(
    text: str,
    catalog: Catalog,
    origin: str = "plan",
    overrides: Mapping[str, str] | None = None,
    schemas: Mapping[str, bytes] | None = None,
    secret: bytes = b"",
    may_be_deployed: bool = False,
) -> Plan:
    """Returns the checked plan.

    It raises PlanError, with a mistake for each wrong statement that doesn't depend on another. `origin` is the plan's
    path, which messages show and its own paths are relative to.

    `overrides` gives some LETs another value, as the text of a literal. `schemas` are those of a deployed plan, even if
    it has none. Such a plan is spared the refusals that were added after it could have been deployed. `secret` is what
    an app makes its pseudonyms with. With `may_be_deployed`, those refusals are left to the caller, as `Plan.doubts`.
    """
    masked_variables: frozenset[str] = frozenset()
    while True:
        scope = Scope(catalog, PurePath(origin).parent, overrides or {}, schemas or {}, is_deployed=schemas is not None)
        scope.masked_variables, scope.doubts = masked_variables, [] if may_be_deployed else None
        checker = _PlanChecker(scope)
        with suppress(_Enough), checker.collecting():
            stages = checker.check(parse(text))
        if checker.mistakes:
            raise PlanError(checker.mistakes, text, origin)
        # Only the rules tell which variables are masked, and the streams that read those were checked before them.
        if (masked_variables := masked_targets(checker.rules.values())) <= scope.masked_variables:
            break
    return Plan(
        text=text,
        catalog=catalog,
        streams=checker.streams,
        tables=checker.tables,
        rules=tuple(checker.rules.values()),
        stages=with_carried(stages),
        variables=scope.variables,
        longest_duration=scope.longest_duration,
        scope=scope,
        notes=(*scope.notes, *notes_on_dates(stages), *notes_on_episodes(checker.rules.values())),
        doubts=PlanError(scope.doubts, text, origin) if scope.doubts else None,
        masker=Masker(secret),
        with_coordinates=roots_with_coordinates(checker.in_need_of_offsets()),
    )


class _Enough(Exception):
    """This stops the check once no more mistakes would be shown, since finding a hint for each takes time."""


class _PlanChecker:
    """This class checks the statements of one plan, and collects their mistakes."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.mistakes: list[Mistake] = []
        self._written: dict[str, Written] = {}
        self.tables: dict[str, Source] = {}
        self.streams: dict[str, Stream] = {}
        self.rules: dict[tuple[str, str], Rule] = {}
        self._rule_names: set[tuple[str, str]] = set()
        self._claims: dict[str, Rule] = {}

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Records a Mistake that its block raises, so that the check goes on with the next statement."""
        try:
            yield
        except Mistake as mistake:
            self.mistakes.append(mistake)
            if len(self.mistakes) == _MISTAKES_SHOWN:
                raise _Enough from None

    def check(self, statements: list[tree.Statement]) -> tuple[Stage, ...]:
        """Checks the definitions, then the streams from the sources down, then the rules. Returns the stages."""
        for statement in statements:
            with self.collecting():
                if isinstance(statement, tree.Definition):
                    self.scope.define(statement)
                elif isinstance(statement, tree.Directive):
                    keyword = statement.name.text.upper()
                    self.scope.notes.append(f"{keyword} does nothing; INTO TOPIC is how a stream is kept")
                elif not isinstance(statement, tree.Rule):
                    self._name_stream(statement)
        if self.mistakes:
            return ()
        if all(map(_is_table, self._written.values())):
            raise Mistake(Place(1, 1), "the plan has no stream", "DECLARE temp DOUBLE STREAM readings TOPIC 'sensors'")
        for declare in (written for written in self._written.values() if isinstance(written, tree.Declare)):
            if any("MASK" in field.clauses for field in declare.fields):
                self.scope.masked_inputs.add(self.scope.text(declare.location))
        for written in self._parents_first():
            with self.collecting():
                self._check_stream(written)
        for statement in statements:
            if isinstance(statement, tree.Rule):
                with self.collecting():
                    self._check_rule(statement)
        if not self.mistakes:  # A rule with a mistake would seem to be missing.
            inhibitors = InhibitorCheck(rules := list(self.rules.values()))
            self.scope.notes += notes_on_inhibitors(rules)
            for rule in self.rules.values():
                with self.collecting():
                    inhibitors.check(rule)
        self._check_loops()
        return check_stages(list(self.streams.values()), list(self.rules.values()), self._place)

    def in_need_of_offsets(self) -> Iterator[Stream]:
        """Yields the dumped streams, and the sources whose first offset has to pass a REORDER to come to a roster."""
        yield from (step.dumped for rule in self.rules.values() for step in rule.steps if step.dumped)
        for index in (stream for stream in self.streams.values() if isinstance(stream, Index) and stream.roster):
            yield from (source for source in sources_of(index) if source.reorder)

    def _place(self, stream: Stream) -> Place:
        return (self._written.get(stream.title) or self._written[stream.sources[0].name]).name.place

    def _name_stream(self, written: Written) -> None:
        name = written.name
        if earlier := self._written.get(name.text):
            raise Mistake(name.place, f"there is already a stream {name.text}, in line {earlier.name.place.line}")
        if len(self._written) == limits.STREAMS:
            raise Mistake(name.place, f"a plan has at most {limits.STREAMS} streams")
        self._written[name.text] = written

    def _parents_first(self) -> list[Written]:
        graph = {name: [needed.text for needed in _needs(written)] for name, written in self._written.items()}
        try:
            return [self._written[name] for name in TopologicalSorter(graph).static_order() if name in graph]
        except CycleError as error:
            cycle = error.args[1]
            message = f"{cycle[0]} is derived from itself: {' -> '.join(cycle)}"
            raise Mistake(self._written[cycle[0]].name.place, message) from None

    def _stream(self, name: tree.Name) -> Stream | None:
        """Returns the named stream, or None if it has a mistake of its own."""
        if name.text not in self._written:
            raise unknown(name.place, f"there is no stream {name.text}", name.text, self._written)
        if _is_table(self._written[name.text]):
            raise Mistake(name.place, f"{name.text} is a TABLE", f"read it with LOOKUP {name.text} ON ...")
        return self.streams.get(name.text)

    def _check_stream(self, written: Written) -> None:
        name, scope = written.name.text, self.scope
        if isinstance(written, tree.Declare):
            if written.is_table:
                rosters = {
                    each.roster.text for each in self._written.values() if isinstance(each, tree.Index) and each.roster
                }
                self.tables[name] = replace(check_table(written, scope), is_roster=name in rosters)
            else:
                self.streams[name] = check_declare(written, scope)
        elif all(map(self._stream, tree.stream_names(written.streams))):
            if isinstance(written, tree.Index):
                if not (written.roster and self._is_broken_table(written.roster.text)):
                    self.streams[name] = check_index(written, self.streams, self.tables, scope)
            elif isinstance(written, tree.Sequence):
                self.streams[name] = check_sequence(written, self.streams, scope)
            elif not any(self._is_broken_table(lookup.table.text) for lookup in written.lookups):
                self.streams[name] = check_select(written, self.streams, self.tables, scope)
            if name in self.streams and self.streams[name].copies > limits.COPIES:
                del self.streams[name]
                message = f"one input record would come to {name} over {limits.COPIES:,} times"
                raise Mistake(written.name.place, message, "it has too many UNIONs or ROLLUPs above it")

    def _is_broken_table(self, name: str) -> bool:
        return name in self._written and _is_table(self._written[name]) and name not in self.tables

    def _check_rule(self, written: tree.Rule) -> None:
        name = written.name
        if (stream := self._stream(written.stream)) is None:
            return
        if (stream.name, name.text) in self.rules:
            raise Mistake(name.place, f"{stream.name} already has a rule {name.text}")
        for taken in filter(None, [name, written.renamed_from]):
            if (stream.name, taken.text) in self._rule_names:
                message = f"{stream.name} can't have two rules that are or were called {taken.text}"
                raise Mistake(taken.place, message, "deploy the new name first, and reuse the old one in a later edit")
            self._rule_names.add((stream.name, taken.text))
        if len(self.rules) == limits.RULES:
            raise Mistake(name.place, f"a plan has at most {limits.RULES:,} rules")
        rule = self.rules[stream.name, name.text] = check_rule(written, stream, self.scope)
        for step in rule.steps:
            if claim := step.needs.claim:
                if other := self._claims.get(claim.lower()):
                    message = f"the name {claim} is taken by rule {other.name} on {other.stream.name}"
                    hint = "rename a rule or a stream; letter case doesn't count"
                    raise Mistake(step.place, message, "give each its own rule" if other is rule else hint)
                self._claims[claim.lower()] = rule

    def _check_loops(self) -> None:
        writers = [(s, s.output.topic) for s in self.streams.values() if isinstance(s, Select) and s.output]
        graph: TopologicalSorter[str | None] = TopologicalSorter()
        for select, topic in writers:
            graph.add(topic, *(source.topic for source in sources_of(select)))
        try:
            graph.prepare()
        except CycleError as error:
            select, topic = next(writer for writer in writers if writer[1] in error.args[1])
            message = f"what {select.name} writes to topic {topic!r} would come back to it for ever"
            raise Mistake(self._place(select), message, "write to another topic") from None


def _is_table(written: Written) -> bool:
    return isinstance(written, tree.Declare) and written.is_table


def _needs(written: Written) -> list[tree.Name]:
    if isinstance(written, tree.Declare):
        return []
    tables = [lookup.table for lookup in written.lookups] if isinstance(written, tree.Select) else []
    tables += [written.roster] if isinstance(written, tree.Index) and written.roster else []
    return [*tree.stream_names(written.streams), *tables]

"""Text to checked query, by the checker of the plan's own expressions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tocsin.language.check.clauses import check_width
from tocsin.language.check.expressions import Reader
from tocsin.language.check.groups import Grouping
from tocsin.language.check.keys import check_keys
from tocsin.language.check.lookups import check_lookup
from tocsin.language.check.masks import refuse_real_values
from tocsin.language.check.names import whole_record
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake, PlanError, unknown
from tocsin.language.model.expressions import KEY, Expression, VariableValue
from tocsin.language.model.plan import Plan
from tocsin.language.model.queries import Groups, Query, QueryStep, Relation, SortTerm, WrittenQuery, parse_query
from tocsin.language.model.relations import LookedUp, derived, field_like
from tocsin.language.model.streams import Stream
from tocsin.language.syntax import tree as syntax
from tocsin.plugin import Field, Over, Type


def check_query(text: str, plan: Plan, relations: Mapping[str, Relation]) -> Query:
    """It may use the plan's LETs and tables. Raises PlanError."""
    try:
        written = parse_query(text)
        return _check(written, _relation(written.relation, plan, relations), plan, plan.scope.sequel())
    except Mistake as mistake:
        raise PlanError([mistake], text, "query") from None


def _relation(name: syntax.Name, plan: Plan, relations: Mapping[str, Relation]) -> Relation:
    if name.text in relations:
        return relations[name.text]
    known = [known for known in relations if not known.startswith("@")]
    if name.text in plan.streams:
        hint = f"add INDEX latest ON {name.text} to the plan, or read one of {', '.join(known)}"
        raise Mistake(name.place, f"{name.text} is a stream, whose records are not kept", hint)
    if name.text in plan.tables:
        raise Mistake(name.place, f"{name.text} is a TABLE", f"read it with LOOKUP {name.text} ON ...")
    raise unknown(name.place, f"there is nothing called {name.text} to query", name.text, known)


def _check(written: WrittenQuery, relation: Relation, plan: Plan, scope: Scope) -> Query:
    clauses, record = written.clauses, whole_record(relation.stream)
    has_totals = _refuse_what_needs_a_stream(written, relation, scope)
    # The rows have a pseudonym, which is text, in place of a masked variable's value.
    scope.variables = scope.variables | {
        name: replace(scope.variables[name], type=Type.STRING) for name in scope.masked_variables
    }
    lookups = []
    for lookup in written.lookups:
        record = check_lookup(lookup, Reader.of(record, scope), "query", plan.tables)
        assert isinstance(record.stream, LookedUp)
        lookups.append(record.stream)
    reader = Reader.of(record, scope)
    rows = QueryStep(relation.stream, (), reader.condition(clauses["WHERE"]) if "WHERE" in clauses else None, lookups)
    if rows.where:
        refuse_real_values(rows.where, clauses["WHERE"].place)
    grouping, keys = None, {}
    usual_order = [column.value for name in relation.order for column in relation.stream.columns if column.name == name]
    if has_totals or "GROUP" in clauses or "HAVING" in clauses:
        aliases = {i.name.text: i.expression for i in written.items if isinstance(i, syntax.Named) and i.name}
        keys = dict(check_keys(clauses["GROUP"], reader, aliases)) if "GROUP" in clauses else {}
        grouping = _grouping(keys, reader)
        reader, usual_order = grouping.reader, list(grouping.draft.keys.values())
    shown = _shown(written, relation, reader)
    terms: Sequence[SortTerm] = clauses.get("ORDER", ())
    values = [*shown.values(), *(_sort_value(term.expression, shown, reader) for term in terms), *usual_order]
    if grouping:
        having = reader.condition(clauses["HAVING"]) if "HAVING" in clauses else None
        _refuse_loose_variables([*values, *([having] if having else [])], written.relation)
        totals = list(grouping.totals.values())
        rolled_up = "GROUP" in clauses and clauses["GROUP"].rolled_up
        groups = Groups(len(keys), totals, rolled_up, QueryStep(grouping.stream, values, having))
        values = [*keys.values(), *(total.operands[0] for total in totals)]
    return Query(
        relation.stream.name,
        replace(rows, values=values),
        groups if grouping else None,
        [Field(name, value.type, value.length) for name, value in shown.items()],
        [*(term.descending for term in terms), *(False for _ in usual_order)],
        scope.count(clauses["LIMIT"]) if "LIMIT" in clauses else None,
    )


def _refuse_what_needs_a_stream(written: WrittenQuery, relation: Relation, scope: Scope) -> bool:
    """Also tells whether the query has an aggregate."""
    clauses, catalog, has_totals = written.clauses, scope.catalog, False
    of_a_row = [clauses.get("WHERE"), *(lookup.on for lookup in written.lookups)]
    terms = [*written.items, *clauses.get("ORDER", ())]
    others = [clauses.get("HAVING"), *(term.expression for term in terms if not isinstance(term, syntax.Star))]
    for node, may_total in [*_walk(of_a_row, False), *_walk(others, True)]:
        if isinstance(node, syntax.Reference) and node.name in scope.variables and not relation.has_variables:
            raise Mistake(node.place, f"?{node.name} is a VAR", f"write SELECT ?{node.name} FROM variables")
        name = node.name.text.upper() if isinstance(node, syntax.Call) else ""
        if isinstance(node, syntax.Call) and name in catalog.aggregates and name not in catalog.functions:
            if node.width:
                hint = "drop the window, or compute it in the plan and INDEX the result"
                raise Mistake(node.place, "a query sees rows as they stand, so it has no windows", hint)
            if not may_total:
                raise Mistake(node.place, "an aggregate can't choose a row", "write HAVING to choose groups")
            has_totals = True
    return has_totals


def _refuse_loose_variables(values: Sequence[Expression], relation: syntax.Name) -> None:
    for node in (node for value in values for node in value.walk() if isinstance(node, VariableValue)):
        hint = f"write MAX(?{node.name}) or the like; to group by it, leave out the ?"
        raise Mistake(relation.place, f"?{node.name} differs within a group", hint)


def _walk(roots: Sequence[syntax.Node | None], mark: bool) -> Iterator[tuple[syntax.Node, bool]]:
    nodes = [root for root in roots if root]
    for node in nodes:
        yield node, mark
        nodes += node.operands or () if isinstance(node, syntax.Operator | syntax.Call) else ()


def _grouping(keys: Mapping[str, Expression], reader: Reader) -> Grouping:
    held = {name: field_like(key, KEY, n, key.fingerprint) for n, (name, key) in enumerate(keys.items())}
    draft = Stream(**derived('"groups', reader.record.stream, keys=held, inputs=()))
    return Grouping(draft, reader, Over.ENTRIES, lambda _, columns: replace(draft, columns=columns))


def _shown(written: WrittenQuery, relation: Relation, reader: Reader) -> dict[str, Expression]:
    record = reader.record
    wanted: list[tuple[str | None, Expression]] = []
    for item in written.items:
        if isinstance(item, syntax.Star):
            if record.grouped:
                raise Mistake(item.place, "a group has no fields but its key", "name the keys and the aggregates")
            own = relation.stream.columns
            hidden = {column.value.fingerprint for column in own if column.name in relation.hidden}
            wanted += [(c.name, c.value) for c in record.part(item.stream) if c.value.fingerprint not in hidden]
            reader.scope.spend(item.place, len(own))
            continue
        name = item.name.text if item.name else _usual_name(item.expression)
        if name and record.grouped and name in record.stream.keys and not record.grouped.has(name):
            wanted.append((name, record.stream.keys[name]))
        else:
            values = reader.selected(item.expression)
            wanted += [(f"{name}_{n}" if name and values[1:] else name, value) for n, value in enumerate(values)]
    check_width([value for _, value in wanted], written.relation, reader.scope)
    shown: dict[str, Expression] = {}
    for position, (name, value) in enumerate(wanted):
        if (name := name if name and name not in shown else f"{written.relation.text}_{position}") in shown:
            raise Mistake(written.relation.place, f"two of the fields are called {name}", "name one with AS")
        shown[name] = value
    return shown


def _usual_name(node: syntax.Node) -> str | None:
    match node:
        case syntax.Column(field=syntax.Name(text=name)) | syntax.Reference(name=name):
            return name
        case syntax.Call(operands=[syntax.Column(field=field), *_]):
            return f"{node.name.text.lower()}_{field.text}"
        case syntax.Call():
            return node.name.text.lower()
    return None


def _sort_value(node: syntax.Node, shown: Mapping[str, Expression], reader: Reader) -> Expression:
    """As in SQL, a field of the answer goes by its name or by its position from 1."""
    match node:
        case syntax.Column(stream=None) if node.field.text in shown:
            value = shown[node.field.text]
        case syntax.Literal(value=int(position)):
            if not 1 <= position <= len(shown):
                raise Mistake(node.place, f"the answer has the fields 1 to {len(shown)}")
            value = list(shown.values())[position - 1]
        case _:
            value = reader.expression(node)
    if value.length:
        raise Mistake(node.place, "an array has no order")
    return value

"""This module checks a query, with the same expression checker that a plan has."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tocsin.language.check.clauses import check_width
from tocsin.language.check.expressions import Checker
from tocsin.language.check.given_values import Values, define_values
from tocsin.language.check.groups import Grouping
from tocsin.language.check.keys import check_keys, key_fields
from tocsin.language.check.lookups import check_lookup
from tocsin.language.check.masks import refuse_real_values
from tocsin.language.check.names import whole_record
from tocsin.language.check.operators import hint_for
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake, PlanError, unknown
from tocsin.language.model.expressions import Expression, VariableValue, nodes_in
from tocsin.language.model.plan import Plan
from tocsin.language.model.queries import Groups, Query, QueryStep, Relation
from tocsin.language.model.relations import LookedUp, derived
from tocsin.language.model.streams import Stream
from tocsin.language.syntax import tree
from tocsin.language.syntax.aliases import linked
from tocsin.language.syntax.parser import parse_query
from tocsin.plugin import Field, Over, Type


def check_query(text: str, plan: Plan, relations: Mapping[str, Relation], values: Values | None = None) -> Query:
    """Returns the checked query, which may use the plan's LETs and tables, and `values` as LETs. Raises PlanError."""
    try:
        written, scope = linked(parse_query(text)), Scope.after(plan)
        define_values(scope, values or {})
        return _check(written, _relation(written.relation, plan, relations), plan, scope)
    except Mistake as mistake:
        raise PlanError([mistake], text, "query") from None


def _relation(name: tree.Name, plan: Plan, relations: Mapping[str, Relation]) -> Relation:
    if name.text in relations:
        return relations[name.text]
    known = [known for known in relations if not known.startswith("@")]
    if name.text in plan.streams:
        hint = f"add INDEX latest ON {name.text} to the plan, or read one of {', '.join(known)}"
        raise Mistake(name.place, f"{name.text} is a stream, whose records are not kept", hint)
    if name.text in plan.tables:
        raise Mistake(name.place, f"{name.text} is a TABLE", f"read it with LOOKUP {name.text} ON ...")
    raise unknown(name.place, f"there is nothing called {name.text} to query", name.text, known)


def _check(written: tree.Query, relation: Relation, plan: Plan, scope: Scope) -> Query:
    clauses, record = written.clauses, whole_record(relation.stream)
    has_totals = _refuse_what_needs_a_stream(written, relation, scope)
    # The rows have a pseudonym, which is text, in place of a masked variable's value.
    pseudonyms = {name: replace(scope.variables[name], type=Type.STRING) for name in scope.masked_variables}
    scope.variables = scope.variables | pseudonyms
    lookups = []
    for lookup in written.lookups:
        record = check_lookup(lookup, Checker.of(record, scope), "query", plan.tables, written)
        assert isinstance(record.stream, LookedUp)
        lookups.append(record.stream)
    checker = Checker.of(record, scope)
    rows = QueryStep(relation.stream, (), checker.condition(clauses["WHERE"]) if "WHERE" in clauses else None, lookups)
    if rows.where:
        refuse_real_values(rows.where, clauses["WHERE"].place)
    grouping, keys = None, {}
    usual_order = [column.value for name in relation.order for column in relation.stream.columns if column.name == name]
    if has_totals or "GROUP" in clauses or "HAVING" in clauses:
        keys = dict(check_keys(clauses["GROUP"], checker, tree.aliases(written.items))) if "GROUP" in clauses else {}
        grouping = _grouping(keys, checker)
        checker, usual_order = grouping.checker, list(grouping.draft.keys.values())
    shown = _shown(written, relation, checker)
    terms: Sequence[tree.SortTerm] = clauses.get("ORDER", ())
    values = [*shown.values(), *(_sort_value(term.expression, shown, checker) for term in terms), *usual_order]
    if grouping:
        having = checker.condition(clauses["HAVING"]) if "HAVING" in clauses else None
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


def _refuse_what_needs_a_stream(written: tree.Query, relation: Relation, scope: Scope) -> bool:
    """Refuses windows, VARs and misplaced aggregates. Returns whether the query has an aggregate."""
    clauses, catalog, has_totals = written.clauses, scope.catalog, False
    of_a_row = _walk([clauses.get("WHERE"), *(lookup.on for lookup in written.lookups)])
    terms = [*written.items, *clauses.get("ORDER", ())]
    others = _walk([clauses.get("HAVING"), *(term.expression for term in terms if not isinstance(term, tree.Star))])
    for position, node in enumerate(of_a_row + others):
        if isinstance(node, tree.Reference) and node.name in scope.variables and not relation.has_variables:
            raise Mistake(node.place, f"?{node.name} is a VAR", f"write SELECT ?{node.name} FROM variables")
        name = node.name.text.upper() if isinstance(node, tree.Call) else ""
        if name in catalog.functions and catalog.functions[name].state_version is not None:
            hint = "call it in the plan, and INDEX the result"
            raise Mistake(node.place, "a query sees rows as they stand, so it has no stateful functions", hint)
        if isinstance(node, tree.Call) and name in catalog.aggregates and name not in catalog.functions:
            if node.width:
                hint = "drop the window, or compute it in the plan and INDEX the result"
                raise Mistake(node.place, "a query sees rows as they stand, so it has no windows", hint)
            if position < len(of_a_row):
                raise Mistake(node.place, "an aggregate can't choose a row", "write HAVING to choose groups")
            has_totals = True
    return has_totals


def _refuse_loose_variables(values: Sequence[Expression], relation: tree.Name) -> None:
    for node in nodes_in(values, VariableValue):
        hint = f"write MAX(?{node.name}) or the like; to group by it, leave out the ?"
        raise Mistake(relation.place, f"?{node.name} differs within a group", hint)


def _walk(roots: Sequence[tree.Node | None]) -> list[tree.Node]:
    nodes = [root for root in roots if root]
    for node in nodes:
        if isinstance(node, tree.Operator | tree.Call):
            nodes += node.operands or ()
            nodes += [node.filter] if isinstance(node, tree.Call) and node.filter else []
        elif isinstance(node, tree.Item):
            nodes += filter(None, (node.of, node.position))
    return nodes


def _grouping(keys: Mapping[str, Expression], checker: Checker) -> Grouping:
    draft = Stream(**derived('"groups', checker.record.stream, keys=key_fields(keys), inputs=()))
    return Grouping(draft, checker, Over.ENTRIES, lambda _, columns: replace(draft, columns=columns))


def _shown(written: tree.Query, relation: Relation, checker: Checker) -> dict[str, Expression]:
    """Returns the fields of the answer, by name."""
    record = checker.record
    wanted: list[tuple[str | None, Expression]] = []
    for item in written.items:
        if isinstance(item, tree.Star):
            if record.grouped:
                raise Mistake(item.place, "a group has no fields but its key", "name the keys and the aggregates")
            own = relation.stream.columns
            hidden = {column.value.fingerprint for column in own if column.name in relation.hidden}
            wanted += [(c.name, c.value) for c in record.part(item.stream) if c.value.fingerprint not in hidden]
            checker.scope.count_terms(item.place, len(own))
            continue
        name = item.name.text if item.name else _usual_name(item.expression)
        if name and record.grouped and name in record.stream.keys and not record.grouped.has(name):
            wanted.append((name, record.stream.keys[name]))
        else:
            values = checker.selected(item.expression)
            wanted += [(f"{name}_{n}" if name and values[1:] else name, value) for n, value in enumerate(values)]
    check_width([value for _, value in wanted], written.relation, checker.scope)
    shown: dict[str, Expression] = {}
    for position, (name, value) in enumerate(wanted):
        if (name := name if name and name not in shown else f"{written.relation.text}_{position}") in shown:
            raise Mistake(written.relation.place, f"two of the fields are called {name}", "name one with AS")
        shown[name] = value
    return shown


def _usual_name(node: tree.Node) -> str | None:
    match node:
        case tree.Column(field=tree.Name(text=name)) | tree.Reference(name=name):
            return name
        case tree.Call(operands=[tree.Column(field=field), *_]):
            return f"{node.name.text.lower()}_{field.text}"
        case tree.Call():
            return node.name.text.lower()
    return None


def _sort_value(node: tree.Node, shown: Mapping[str, Expression], checker: Checker) -> Expression:
    """Returns the value of an ORDER BY term. As in SQL, it may name a field of the answer, or its position from 1."""
    match node:
        case tree.Column(stream=None) if node.field.text in shown:
            value = shown[node.field.text]
        case tree.Literal(value=int(position)):
            if not 1 <= position <= len(shown):
                raise Mistake(node.place, f"the answer has the fields 1 to {len(shown)}")
            value = list(shown.values())[position - 1]
        case _:
            value = checker.expression(node)
    if value.length:
        raise Mistake(node.place, "an array has no order")
    if value.type.is_collection:
        raise Mistake(node.place, f"a {value.type.name} has no order", hint_for(value.type))
    return value

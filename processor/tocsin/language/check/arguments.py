"""This module matches what follows an action's name with the action's parameters, and checks each argument."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs

from tocsin.language.check.carried import check_earlier
from tocsin.language.check.expressions import Checker
from tocsin.language.check.operators import assignable
from tocsin.language.errors import Mistake, Place, unknown_word
from tocsin.language.model.expressions import Constant, Expression, Op, Operation
from tocsin.language.model.rules import Variable
from tocsin.language.syntax import tree
from tocsin.plugin import Action, Kind, Parameter, Type, did_you_mean


def whole_calls(written: Sequence[tree.ActionCall], checker: Checker) -> list[tree.ActionCall]:
    """Returns a rule's calls, with the further items of their lists put back.

    A comma parts both actions and the items of a list, so `GROUP BY site, rack WAIT 5s` is parsed as if `rack` were an
    action. Only the catalog can tell that it isn't.
    """
    calls: list[tree.ActionCall] = []
    for call in written:
        if calls and _ends_in_list(calls[-1], checker) and _is_item(call, checker):
            *others, last = calls[-1].options
            last = structs.replace(last, further=(*last.further, tree.Column(call.name.place, call.stream, call.name)))
            calls[-1] = structs.replace(calls[-1], options=[*others, last, *call.options])
        elif call.stream:
            raise Mistake(call.stream.place, "expected an action", "the option before this takes no list")
        else:
            calls.append(call)
    return calls


def _ends_in_list(call: tree.ActionCall, checker: Checker) -> bool:
    action = checker.scope.catalog.actions.get(call.name.text.upper())
    if not (action and call.options):
        return False
    options = (each for option in action.options for each in (option, *option.options))
    return any(option.several and option.name.upper() == call.options[-1].name.text.upper() for option in options)


def _is_item(call: tree.ActionCall, checker: Checker) -> bool:
    action = checker.scope.catalog.actions.get(call.name.text.upper())
    is_field = bool(action and action.parameters and checker.record.has(call.name.text))
    return not call.arguments and (call.stream is not None or action is None or is_field)


class Arguments:
    """These are the checked arguments of one call. Making them raises the first Mistake."""

    def __init__(self, action: Action, written: tree.ActionCall, checker: Checker) -> None:
        self.constants: dict[str, Any] = {}
        self.expressions: dict[str, Expression] = {}
        self.shown: list[str] = []
        self.level: Parameter | None = None
        """These two are as in `Step`."""
        self.variables: list[Variable] = []
        self.places: dict[str | None, Place] = {}
        self._action, self._checker = action, checker
        if len(written.arguments) != len(action.parameters):
            usage = " TO ".join(f"<{parameter.kind.value}>" for parameter in action.parameters)
            hint = f"write {action.name} {usage}".strip()
            raise Mistake(written.name.place, f"{action.name} has the wrong arguments", hint)
        for parameter, node in zip(action.parameters, written.arguments, strict=True):
            self._add(parameter, tree.Option(written.name, node), self.constants)
        for parameter, option, own in self._paired(written.options):
            if not parameter.options:
                self._add(parameter, option, self.constants)
                continue
            together: dict[str, Any] = {}
            self._add(Parameter(parameter.name, parameter.kind, several=parameter.several), option, together)
            for pair in own:
                self._add(*pair, together)
            _store(parameter, together, self.constants)

    def _paired(
        self, written: Sequence[tree.Option]
    ) -> list[tuple[Parameter, tree.Option, list[tuple[Parameter, tree.Option]]]]:
        """Returns each option with its parameter, and with those of the following options that belong to it."""
        found: list[tuple[Parameter, tree.Option, list[tuple[Parameter, tree.Option]]]] = []
        for option in written:
            if found and (parameter := _named(option.name, found[-1][0].options)):
                _refuse_repeat(parameter, option, [earlier for earlier, _ in found[-1][2]])
                found[-1][2].append((parameter, option))
            elif parameter := _named(option.name, self._action.options):
                _refuse_repeat(parameter, option, [earlier for earlier, *_ in found])
                found.append((parameter, option, []))
            else:
                raise self._unknown(option.name)
        return found

    def _unknown(self, name: tree.Name) -> Mistake:
        options = self._action.options
        if owners := [option.name.upper() for option in options if _named(name, option.options)]:
            return Mistake(name.place, f"{name.text.upper()} goes right after {' or '.join(owners)}")
        message = f"{self._action.name} has no option {name.text}"
        known = [each.name.upper() for option in options for each in (option, *option.options)]
        if longer := [each for each in known if each.split()[0] == name.text.upper().split()[0]]:
            return Mistake(name.place, message, f"write {longer[0]}")
        return unknown_word(name.place, message, name.text, known)

    def _add(self, parameter: Parameter, option: tree.Option, constants: dict[str, Any]) -> None:
        node = option.value
        self.places[parameter.name] = node.place
        if option.given_name:
            self._add_named(parameter, option.given_name, node)
        elif parameter.levels:
            self._add_level(parameter, node)
        elif parameter.kind is Kind.EXPRESSION:
            self.expressions[parameter.name] = self._expression(node)
        elif parameter.several:
            _store(parameter, [self._constant(parameter.kind, item) for item in (node, *option.further)], constants)
        else:
            _store(parameter, self._constant(parameter.kind, node), constants)

    def _add_named(self, parameter: Parameter, name: tree.Name, node: tree.Node) -> None:
        option = parameter.name.upper()
        if not parameter.names_values:
            raise Mistake(name.place, f"{option} takes no name = value", "put a comparison in parentheses")
        if (whole := f"{parameter.name}.{name.text}") in self.expressions:
            raise Mistake(name.place, f"{option} {name.text} is given twice")
        self.places[whole] = name.place
        self.expressions[whole] = self._checker.expression(node)
        self.shown.append(whole)

    def _add_level(self, parameter: Parameter, node: tree.Node) -> None:
        levels = f"the levels are {', '.join(map(repr, parameter.levels))}"
        try:
            expression = self._expression(node)
        except Mistake as mistake:
            if isinstance(node, tree.Column) and node.field.text.lower() in parameter.levels:
                mistake.hint = f"write '{node.field.text}', in single quotes"
            raise
        if expression.type is not Type.STRING:
            raise Mistake(node.place, f"a {parameter.name} is text, and this is a {expression.type.name}", levels)
        for text in _literal_results(expression):
            if text.lower() not in parameter.levels:
                hint = did_you_mean(text.lower(), parameter.levels) or levels
                raise Mistake(node.place, f"there is no {parameter.name} {text!r}", hint)
        if isinstance(expression, Constant) and expression.value is not None:
            self.constants[parameter.name] = expression.value.lower()
        else:
            self.expressions[parameter.name], self.level = expression, parameter

    def _expression(self, node: tree.Node) -> Expression:
        expression = self._checker.expression(node)
        if self.variables:
            return assignable(expression, self.variables[-1].type, node.place, f"?{self.variables[-1].name}")
        if expression.masked:
            hint = "in the plan, unmask(...) gives it the real value"
            raise Mistake(node.place, f"this would give {self._action.name} a masked value", hint)
        return expression

    def _constant(self, kind: Kind, node: tree.Node) -> Any:
        checker, scope = self._checker, self._checker.scope
        match kind, node:
            case Kind.TEXT, _:
                return scope.text(node)
            case Kind.COUNT, _:
                return scope.count(node)
            case Kind.DURATION, _:
                return scope.duration(node)
            case Kind.OFFSET, _:
                return scope.offset(node)
            case Kind.VARIABLE, _:
                self.variables.append(scope.variable(node))
                return self.variables[-1].name
            case Kind.WORD, tree.Column(stream=None, field=word):
                return word.text
            case Kind.FIELD, tree.Column(stream=owner, field=field):
                checker.field(node)
                return name if owner and checker.record.has(name := f"{owner.text}.{field.text}") else field.text
            case Kind.STREAM, tree.Column(stream=None, field=stream):
                check_earlier(checker.record.stream, stream)
                return stream.text
        raise Mistake(node.place, f"expected {kind.value}")


def _named(name: tree.Name, options: Sequence[Parameter]) -> Parameter | None:
    return next((option for option in options if option.name.upper() == name.text.upper()), None)


def _refuse_repeat(parameter: Parameter, option: tree.Option, earlier: Sequence[Parameter]) -> None:
    if parameter in earlier and not parameter.repeats:
        raise Mistake(option.name.place, f"{option.name.text.upper()} is given twice")


def _store(parameter: Parameter, value: Any, constants: dict[str, Any]) -> None:
    if parameter.repeats:
        constants.setdefault(parameter.name, []).append(value)
    else:
        constants[parameter.name] = value


def _literal_results(expression: Expression) -> Iterator[str]:
    """Yields the texts that an expression is written to give: its own, or those of a CASE's branches."""
    match expression:
        case Constant(value=str(text)):
            yield text
        case Operation(op=Op.CASE, operands=operands):
            for result in (*operands[1::2], operands[-1]):
                yield from _literal_results(result)

"""Implements `SET ?name = expression`."""

from tocsin.plugin import Action, Call, FiringContext, Kind, Parameter, hookimpl


class Set(Action):
    """This action assigns a variable of the firing's key. It has no effect outside the engine."""

    name = "SET"
    parameters = (Parameter("variable", Kind.VARIABLE), Parameter("value", Kind.EXPRESSION))
    leaves_firing = False
    assigns = True

    def fire(self, call: Call, context: FiringContext) -> None:
        context.set_variable(call.arguments["variable"], context.values["value"])


@hookimpl
def register_actions() -> list[Action]:
    return [Set()]

"""This module checks a stored rule against a plan, and adds it to that plan."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tocsin.language import limits
from tocsin.language.check.carried import with_carried
from tocsin.language.check.inhibitors import InhibitorCheck
from tocsin.language.check.masks import refuse_probing
from tocsin.language.check.rules import check_rule
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake, Place, PlanError, unknown
from tocsin.language.model.carried import Carried
from tocsin.language.model.expressions import Window, fingerprint, nodes_in
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule
from tocsin.language.model.stages import Stage
from tocsin.language.syntax import tree
from tocsin.language.syntax.parser import parse, require_text


def name_of(text: str) -> str:
    """Returns the name of the rule in a text, which is parsed but not checked. Raises PlanError."""
    try:
        return _parse_rule(text).name.text
    except Mistake as mistake:
        raise PlanError([mistake], text, "rule") from None


def check_stored(
    plan: Plan, text: str, allowed: Collection[str], generation: int = 0, installed: int = 1, version: int = 1
) -> Rule:
    """Returns the checked rule, or raises PlanError.

    `plan` includes the other stored rules. `allowed` names, in upper case, the actions that a stored rule may use.
    """
    try:
        written = _parse_rule(text)
        name = written.name
        if any(rule.name == name.text for rule in plan.rules):
            raise Mistake(name.place, f"the plan has a rule {name.text} already", "choose another name")
        if any(rule.renamed_from == name.text for rule in plan.rules):
            raise Mistake(name.place, f"a rule of the plan is RENAMED FROM {name.text}", "choose another name")
        if written.renamed_from:
            hint = "install it under the new name, and archive the old one"
            raise Mistake(written.renamed_from.place, "RENAMED FROM is only for the rules of a plan", hint)
        if len(plan.rules) >= limits.RULES:
            raise Mistake(name.place, f"an app has at most {limits.RULES:,} rules")
        if (stream := plan.streams.get(written.stream.text)) is None:
            wanted = written.stream
            raise unknown(wanted.place, f"there is no stream {wanted.text}", wanted.text, plan.streams)
        scope = Scope.after(plan)
        rule = check_rule(written, stream, scope, generation)
        rule = replace(rule, installed=installed, version=version)
        _check_actions(plan, rule, allowed)
        _check_variables(plan, rule, name.place)
        _check_carried(plan, rule)
        refuse_probing(rule, scope, written.condition.place)
    except Mistake as mistake:
        raise PlanError([mistake], text, "rule") from None
    return rule


def check_among_others(plan: Plan, rule: Rule, text: str) -> None:
    """Raises PlanError if a rule that is about to be stored has an UNLESS that doesn't suit the plan's rules."""
    try:
        InhibitorCheck([*plan.rules, rule]).check(rule)
    except Mistake as mistake:
        raise PlanError([mistake], text, "rule") from None


def definition(rule: Rule) -> str:
    """Returns a hash that is equal for rules of one generation that judge records alike, whatever their actions."""
    until = rule.until and (rule.until.fingerprint, rule.until_hold)
    return fingerprint(rule.stream.name, rule.condition.fingerprint, rule.hold, until)


def with_rules(plan: Plan, stored: Sequence[Rule]) -> Plan:
    """Returns the plan with stored rules added. Its streams and tasks are the same, so a running engine can switch."""
    if not stored:
        return plan
    stages = with_carried([_joined(stage, stored) for stage in plan.stages])
    return replace(plan, rules=(*plan.rules, *stored), stages=stages)


def _longest_duration(rule: Rule) -> int:
    widths = (window.span for window in nodes_in(rule.expressions, Window) if window.timed)
    return max(rule.hold, rule.until_hold, rule.throttle, *widths)


def _joined(stage: Stage, stored: Sequence[Rule]) -> Stage:
    own = [rule for rule in stored if rule.stream.name in stage.own]
    longest = max([stage.longest_stored, *map(_longest_duration, own)])
    return replace(stage, rules=(*stage.rules, *own), longest_stored=longest) if own else stage


def _parse_rule(text: str) -> tree.Rule:
    require_text(text, "a stored rule", limits.STORED_RULE_BYTES)
    match parse(text):
        case [tree.Rule() as rule]:
            return rule
    example = "RULE hot ON readings WHEN temp > 90 DO ALERT 'log'"
    raise Mistake(Place(1, 1), "expected one RULE and nothing else", example)


def _check_actions(plan: Plan, rule: Rule, allowed: Collection[str]) -> None:
    claims = {step.needs.claim.lower(): other for other in plan.rules for step in other.steps if step.needs.claim}
    for step in rule.steps:
        if step.action.name.upper() not in allowed:
            hint = f"the workers allow {', '.join(sorted(allowed)) or 'none'}: see [rules] actions in their settings"
            raise Mistake(step.place, f"a stored rule may not use {step.action.name}", hint)
        if (claim := step.needs.claim) and (other := claims.setdefault(claim.lower(), rule)) is not rule:
            raise Mistake(step.place, f"the name {claim} is taken by rule {other.name}", "choose another name")


def _check_carried(plan: Plan, rule: Rule) -> None:
    """Refuses a dump of fields that the plan doesn't send to the rule's key."""
    for step in rule.steps:
        if not isinstance(dumped := step.dumped, Carried):
            continue
        if with_rules(plan, [rule]).row_nulls(dumped.inlet).keys() - plan.row_nulls(dumped.inlet).keys():
            message = f"the plan doesn't bring all the fields of {dumped.title} to the key of {rule.stream.name}"
            raise Mistake(step.place, message, "put this rule in the plan")


def _check_variables(plan: Plan, rule: Rule, place: Place) -> None:
    own = next(stage for stage in plan.stages if rule.stream.name in stage.own)
    for name in replace(own, rules=(rule,)).variable_users:
        for stage in plan.stages:
            if stage is not own and (users := stage.variable_users.get(name)):
                message = (
                    f"?{name} is kept with {users[0].title}, which isn't computed together with {rule.stream.name}"
                )
                raise Mistake(place, message, "put this rule in the plan")

"""Tests how an action's options are matched with its parameters."""

import pytest

from tests.bootstrap.test_registry import plugin
from tests.support.driver import built_in
from tocsin.bootstrap.registry import load_catalog
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError
from tocsin.plugin import MINUTE, SECOND, Action, Kind, Parameter

SOURCE = """
DECLARE host STRING KEY, site STRING, rack STRING, system STRING, by STRING, to STRING, on STRING, load DOUBLE
STREAM s TOPIC 's'
RULE down ON s WHEN load > 99 DO ALERT 'x'
RULE r ON s WHEN load > 5 DO
"""


def steps(actions, catalog=None):
    return check(SOURCE + actions, catalog or built_in()).rules[-1].steps


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("GROUP BY site", {"group by": ["site"]}),
        ("group by site, s.rack WAIT 30s", {"group by": ["site", "rack"], "wait": 30 * SECOND}),
        ("GROUP BY site, system MESSAGE 'm'", {"group by": ["site", "system"], "message": "m"}),
        (
            "UNLESS down ON site, rack UNLESS down",
            {"unless": [{"unless": "down", "on": ["site", "rack"]}, {"unless": "down"}]},
        ),
        (
            "ESCALATE TO 'a' AFTER 1m ESCALATE TO 'b' AFTER 2m",
            {"escalate to": [{"escalate to": "a", "after": MINUTE}, {"escalate to": "b", "after": 2 * MINUTE}]},
        ),
        ("LABEL by LABEL to LABEL on MESSAGE 'm'", {"label": ["by", "to", "on"], "message": "m"}),
        ("SEVERITY 'Warning' LABEL (site)", {"severity": "warning", "label": ["site"]}),
    ],
)
def test_options_become_arguments(options, arguments):
    alert, *_, dump = steps(f"ALERT 'x' {options}, DUMP -1 TO 1")
    assert (alert.call.arguments, alert.call.computed) == ({"sink": "x"} | arguments, ())
    assert dump.action.name == "DUMP"


def test_an_expression_needs_no_parentheses():
    options = "SEVERITY CASE WHEN load > 9 THEN 'critical' ELSE 'info' END LABEL team = 'ops-' + site GROUP BY site"
    [step] = steps(f"ALERT 'x' {options} LABEL bad = site ILIKE 'n%' AND load < 2 REPEAT 1m")
    assert step.call.computed == ("severity", "label.team", "label.bad")
    assert step.call.arguments["repeat"] == MINUTE


def test_keywords_of_other_clauses_are_free_as_options_and_a_bare_action_may_follow_a_list():
    words = ("within", "for", "group", "every", "until", "on", "filter", "escape", "limit", "ilike")

    class Note(Action):
        name, fire = "NOTE", print
        options = tuple(Parameter(word, Kind.COUNT) for word in words)

    catalog = load_catalog([plugin(actions=Note())])
    _, note = steps("ALERT 'x' GROUP BY site, NOTE " + " ".join(f"{word} 1" for word in words), catalog)
    assert note.call.arguments == dict.fromkeys(words, 1)


@pytest.mark.parametrize(
    ("options", "message", "hint"),
    [
        ("UNLESS down REPEAT 1m ON site", "ON goes right after UNLESS", None),
        ("GROUP site", "no option GROUP", "write GROUP BY"),
        ("ESCALATE 'a' AFTER 1m", "no option ESCALATE", "write ESCALATE TO"),
        ("UNLESS down ON site ON rack", "ON is given twice", None),
        ("GROUP BY site, rak", "no field rak", "did you mean rack?"),
        ("LABEL site, s.rack", "expected an action", "takes no list"),
        ("LABEL a = 1 LABEL a = 2", "LABEL a is given twice", None),
        ("LABEL host = 1", "has a label host already", "another name"),
        ("LABEL severity = 'info'", "has a label severity already", "write SEVERITY"),
        ("MESSAGE a = 'b'", "takes no name = value", "parentheses"),
        ("SEVERITY CASE WHEN load > 9 THEN 'critcal' END", "no severity 'critcal'", "did you mean critical?"),
        ("SEVERITY load", "a severity is text", "the levels are"),
        ("SEVERITY critical", "no field critical", "single quotes"),
    ],
)
def test_a_wrong_option_is_explained(options, message, hint):
    with pytest.raises(PlanError) as raised:
        steps(f"ALERT 'x' {options}")
    [mistake] = raised.value.mistakes
    assert message in mistake.message
    assert hint in mistake.hint if hint else mistake.hint is None

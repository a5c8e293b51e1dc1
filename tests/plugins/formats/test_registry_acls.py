"""A registry with ACLs answers 403 both for an id that doesn't exist and for credentials that it refuses."""

import pytest

from tests.support.messages import decode, decoder, messages
from tests.support.registry import Registry
from tests.support.waiting import wait_for
from tocsin.plugin import Retry, Use
from tocsin_plugins.formats.avro import Avro

READING = {"type": "record", "name": "Reading", "namespace": "plant", "fields": [{"name": "v", "type": "double"}]}
NO_SUCH_ID = b"\0\0\0\0\x63"


@pytest.fixture
def registry():
    with Registry() as registry:
        registry.serialize({"type": "string"}, ["takes id 1"], topic="payroll")
        yield registry


def reader(registry):
    return decoder("v DOUBLE", "FORMAT AVRO", {"url": registry.url})


def probe(registry):
    return Avro().open(Use("t", False, None, {"url": registry.url})).probe()


@pytest.mark.parametrize("subject", ["t-value", "plant.Reading"])
def test_an_id_that_does_not_exist_is_refused_even_as_the_first_message(registry, subject):
    [good] = registry.serialize(READING, [{"v": 1}])
    registry.subjects[subject] = registry.subjects.pop("t-value")
    registry.readable = {subject}
    read = reader(registry)
    wait_for(lambda: read.ready(messages([NO_SUCH_ID])), "a verdict on the id", 30)
    rows, refused = decode(read, [NO_SUCH_ID, good])
    assert rows == [(1.0,)]
    assert "has no schema 99, or none that these credentials may read" in refused[0]
    assert probe(registry).endswith("answers")


def test_a_known_id_shows_that_the_credentials_are_good(registry):
    [good] = registry.serialize(READING, [{"v": 1}], topic="mirrored")
    registry.readable = {"mirrored-value"}
    read = reader(registry)
    wait_for(lambda: read.ready(messages([NO_SUCH_ID, good])), "a verdict on the id", 30)
    rows, refused = decode(read, [NO_SUCH_ID, good])
    assert (rows, list(refused)) == ([(1.0,)], [0])


def test_a_right_that_is_taken_away_makes_no_dead_letters(registry):
    [old] = registry.serialize(READING, [{"v": 1}])
    [new] = registry.serialize(READING | {"name": "Later"}, [{"v": 2}])
    read = reader(registry)
    assert decode(read, [old]) == ([(1.0,)], {})

    registry.readable = {"payroll-value"}
    format = Avro().open(Use("t", False, None, {"url": registry.url}))

    def names_the_right():
        assert not read.ready(messages([new]))
        with pytest.raises(Retry) as raised:
            format.prepare([new])
        return "their right to read t-value" in str(raised.value)

    wait_for(names_the_right, "the reason")
    with pytest.raises(Retry, match="their right to read t-value"):
        probe(registry)
    registry.readable = {"t-value"}
    assert decode(read, [new]) == ([(2.0,)], {})

"""TLS with a private CA, SASL, OAuth, and no right but those that the manual lists."""

import re
import time
import zlib

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from tests.support.command import ROOT
from tests.support.doctor import findings
from tests.support.secured import Issuer, secured_broker
from tests.support.topics import Kafka
from tests.support.waiting import wait_for
from tests.support.workers import App

PLAN = """
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC 'readings'
SELECT v STREAM copy FROM s INTO TOPIC 'copies'
RULE high ON s WHEN v > 0 EACH DO ALERT 'hook', DUMP -1 TO 0
"""
SECRET, WRONG = "the-right-secret", "the-wrong-secret"
TOKEN_SECONDS = 8


def grant(app, wanted, withheld=None):
    """Those rows of the manual's table."""
    manual = (ROOT / "docs/how-to/operations.md").read_text()
    bindings = [
        AclBinding(
            ResourceType[resource.upper().replace(" ", "_")],
            name.replace("APP", app.name).replace("INPUT", "readings").replace("OUTPUT", "copies"),
            ResourcePatternType[pattern.upper()],
            "User:tocsin",
            "*",
            AclOperation[operation.upper().replace("ECONFIGS", "E_CONFIGS")],
            AclPermissionType.ALLOW,
        )
        for resource, name, pattern, operations in re.findall(
            r"\| (.+) \| `(.+)` \| (prefixed|literal) \| (.+) \|", manual
        )
        for operation in operations.split(", ")
        if resource in wanted and operation != withheld
    ]
    for answer in app.kafka.admin.create_acls(bindings).values():
        answer.result()


@pytest.mark.slow
def test_o1_tls_scram_and_oauth(hook, tmp_path):
    with (
        secured_broker(tmp_path) as (broker, address),
        Issuer("tocsin", SECRET, TOKEN_SECONDS) as issuer,
        App(kafka := Kafka(broker.address), tmp_path) as app,
    ):
        user = UserScramCredentialUpsertion(
            "tocsin", ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096), SECRET.encode()
        )
        kafka.admin.alter_user_scram_credentials([user])["tocsin"].result()
        kafka.create("readings", 2)
        app.plan(PLAN)
        app.sink("hook", type="webhook", url=hook.url)
        tls = {"security.protocol": "SASL_SSL", "ssl.ca.location": "ca.pem"}
        scram = tls | {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "tocsin", "sasl.password": SECRET}
        oidc = {"method": "oidc", "token.endpoint.url": issuer.url, "client.id": "tocsin", "client.secret": SECRET}
        oauth = tls | {"sasl.mechanism": "OAUTHBEARER"} | {f"sasl.oauthbearer.{name}": v for name, v in oidc.items()}

        def command(properties, *arguments, code=0):
            app.settings["kafka"] = properties
            done = app.command(*arguments, "--brokers", address, code=code)
            assert "-secret" not in done.log + done.output
            return done

        for properties, endpoint, step in [
            (scram | {"ssl.ca.location": "other-ca.pem"}, address, "SSL handshake"),
            (scram | {"sasl.password": WRONG}, address, "SASL authentication"),
            (oauth | {"sasl.oauthbearer.client.secret": WRONG}, issuer.url, "OIDC token"),
        ]:
            error = command(properties, "run", "plan.rql", code=1).log.splitlines()[-1]
            assert endpoint in error
            assert step in error

        assert f"the topic {app.name}.plans needs an ACL" in command(scram, "run", "plan.rql", code=1).log
        grant(app, ["topic"])
        report = command(scram, "doctor", "plan.rql", code=1).output
        assert re.findall(r"failed +(\w+)", report) == ["group", "transactions"]
        grant(app, ["group", "transactional id"])

        kafka.send("readings", [("a", {"v": 1})])
        command(scram, "run", "plan.rql", "--until-end")
        assert len(command(scram, "firings", "--json").objects) == len(hook.accepted) == len(app.dumps()) == 1
        command(oauth, "doctor", "plan.rql")

        worker = app.start("--brokers", address)
        kafka.send("readings", [("a", {"v": 2})])
        wait_for(lambda: len(hook.accepted) == len(app.dumps()) == 2, "the alert and its dump")
        time.sleep(TOKEN_SECONDS + 1)  # Every token that it has now expires, and idle connections are closed.
        kafka.send("readings", [("a", {"v": 3})])
        wait_for(lambda: len(hook.accepted) == len(app.dumps()) == 3, "the alert and its dump")
        worker.stop()
        assert "a commit failed" not in worker.log
        assert "-secret" not in worker.log
        assert len(kafka.read("copies")) == 3


def test_a_kafka_sinks_own_secret_stays_out_of_the_log(app):
    with Issuer("tocsin", SECRET, TOKEN_SECONDS) as issuer:
        oidc = {"method": "oidc", "token.endpoint.url": issuer.url, "client.id": "tocsin", "client.secret": WRONG}
        app.sink("bus", type="kafka", topic="alerts", timeout=1)
        app.settings["sinks.bus.properties"] = {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "OAUTHBEARER",
            **{f"sasl.oauthbearer.{name}": value for name, value in oidc.items()},
        }
        done = app.command("sinks", "test", "bus", code=1)
    assert "unknown client" in done.log
    assert WRONG not in done.log + done.output


@pytest.mark.long
def test_alerts_go_on_without_the_right_to_add_partitions(hook, tmp_path):
    with secured_broker(tmp_path) as (broker, address), App(kafka := Kafka(broker.address), tmp_path) as app:
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        user = UserScramCredentialUpsertion("tocsin", scram, SECRET.encode())
        kafka.admin.alter_user_scram_credentials([user])["tocsin"].result()
        kafka.create("readings", 2)
        grant(app, ["topic", "group", "transactional id"], withheld="Alter")
        app.plan(PLAN)
        app.sink("hook", type="webhook", url=hook.url)
        app.settings["app"] = {"settle": "1s", "partitioner": "crc32"}
        app.settings["kafka"] = {"security.protocol": "SASL_SSL", "ssl.ca.location": "ca.pem"}
        app.settings["kafka"] |= {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "tocsin", "sasl.password": SECRET}
        worker = app.start("--brokers", address).ready()
        assert "without Alter" in findings(app, "--brokers", address)["warning"]["own topics"]

        kafka.grow("readings", 3)
        key = next(key for key in "abcdefgh" if zlib.crc32(key.encode()) % 3 == 2)
        kafka.send("readings", [(key, {"v": 1})], partition=2)
        wait_for(lambda: hook.accepted, "the alert")
        assert f"Grant Alter on the topics with the prefix {app.name}." in worker.log
        assert "Grant Alter" in findings(app, "--brokers", address, code=1)["failed"]["own topics"]
        assert kafka.partitions(f"{app.name}.state") == 2

        grant(app, ["topic"])
        worker.await_log("gone from 2 to 3 partitions")

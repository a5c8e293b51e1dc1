"""Brokers that refuse settings and admin calls as managed services do, and MSK's IAM login."""

import os
from base64 import urlsafe_b64decode

import pytest
from confluent_kafka import KafkaError
from confluent_kafka.admin import AclBinding, AclOperation, AclPermissionType, ResourcePatternType, ResourceType

from tests.support.doctor import findings
from tests.support.managed import managed_broker
from tests.support.topics import Kafka
from tests.support.workers import App
from tocsin.common.errors import UsageError
from tocsin.kafka.client.msk_iam import with_iam_login
from tocsin.kafka.topics.creation import negotiate

PLAN = """
DECLARE k STRING KEY, site STRING, v BIGINT STREAM s TOPIC '$APP.in'
SELECT v STREAM by_site FROM s PARTITION BY site
RULE high ON by_site WHEN v > 0 DO ALERT 'hook'
"""
IAM = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "AWS_MSK_IAM"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with managed_broker(tmp_path_factory.mktemp("classes")) as (broker, iam_address):
        yield Kafka(broker.address), iam_address


@pytest.fixture(autouse=True)
def _only_test_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tocsin")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "tocsin-secret")


@pytest.fixture
def app_on(service, hook, tmp_path):
    with App(service[0], tmp_path) as app:

        def named(prefix):
            app.name = f"{prefix}-{app.name}"
            app.input = f"{app.name}.in"
            app.sink("hook", type="webhook", url=hook.url)
            app.plan(PLAN, partitions=1)
            app.send([("a", {"site": "north", "v": 1})])
            return app

        yield named


def deny(app, *operations):
    rights = [(AclOperation.ALL, AclPermissionType.ALLOW), *((each, AclPermissionType.DENY) for each in operations)]
    resource = ResourceType.TOPIC, app.name, ResourcePatternType.PREFIXED
    bindings = [AclBinding(*resource, "User:tocsin", "*", *right) for right in rights]
    for answer in app.kafka.admin.create_acls(bindings).values():
        answer.result()


@pytest.mark.parametrize(
    ("brokers", "refused", "kept"),
    [
        (3, (), {"segment.ms", "min.insync.replicas", "unclean.leader.election.enable"}),
        (2, (), {"segment.ms", "unclean.leader.election.enable"}),
        (3, ("segment.ms", "unclean.leader.election.enable"), {"min.insync.replicas"}),
    ],
)
def test_a_topic_gets_the_replicas_and_the_settings_that_the_cluster_allows(brokers, refused, kept):
    def validate(request):
        if request.replication_factor > brokers:
            return KafkaError(KafkaError.INVALID_REPLICATION_FACTOR)
        return KafkaError(KafkaError.POLICY_VIOLATION) if request.config.keys() & refused else None

    request = negotiate(validate, "t", 4, {"cleanup.policy": "compact", "segment.ms": "600000"})
    assert (request.replication_factor, set(request.config)) == (brokers, {"cleanup.policy", *kept})


@pytest.mark.long
def test_msk_serverless_with_an_iam_login(app_on, service, hook):
    app, through_iam = app_on("serverless"), ("--brokers", service[1])
    app.settings["kafka"] = IAM
    app.sink("bus", type="kafka", topic=app.input)
    assert "sink bus" in findings(app, *through_iam)["ok"]
    log = app.run_to_end(*through_iam).log
    assert [notice["key"] for notice in hook.accepted] == [{"site": "north"}]
    assert "WARNING" not in log.upper()
    assert app.kafka.settings(f"{app.name}.state")["cleanup.policy"] == "compact"
    assert app.kafka.settings(f"{app.name}.rules")["retention.ms"] == "-1"


@pytest.mark.long
def test_event_hubs_which_keeps_only_compacted_topics_for_good(app_on, service, hook):
    app = app_on("hubs")
    app.run_to_end()
    for log in ("plans", "rules", "silences"):
        assert app.kafka.settings(f"{app.name}.{log}")["cleanup.policy"] == "compact"
    assert app.kafka.settings(f"{app.name}.firings")["retention.ms"] == str(30 * 24 * 3600 * 1000)

    deny(app, AclOperation.DESCRIBE_CONFIGS, AclOperation.ALTER_CONFIGS, AclOperation.DELETE)
    app.settings["kafka"] = IAM
    app.send([("a", {"site": "south", "v": 1})])
    log = app.run_to_end("--brokers", service[1]).log
    assert [notice["key"]["site"] for notice in hook.accepted] == ["north", "south"]
    assert "can't be checked" in log
    assert "can't delete old records" in log


@pytest.mark.long
def test_a_log_that_would_lose_records_and_may_not_be_mended_stops_only_a_new_app(app_on, service, hook):
    app, through_iam = app_on("strict"), ("--brokers", service[1])
    app.settings["kafka"] = IAM
    app.kafka.create(rules := f"{app.name}.rules")
    deny(app, AclOperation.ALTER_CONFIGS)
    error = app.run_to_end(*through_iam, code=1).log.splitlines()[-1]
    assert f"{rules} has retention.ms=604800000" in error
    assert "Set retention.ms=-1; the app doesn't, since it has no ACL for AlterConfigs" in error

    app.kafka.configure(rules, {"retention.ms": "-1"})
    app.run_to_end(*through_iam)
    app.kafka.configure(rules, {"retention.ms": "86400000"})
    assert f"{rules} has retention.ms=86400000" in app.run_to_end(*through_iam).log
    assert f"{rules} has retention.ms=86400000" in findings(app, *through_iam, code=1)["failed"]["own topics"]


@pytest.mark.long
@pytest.mark.parametrize("secret", ["wrong-secret", None])
def test_an_iam_login_that_fails_says_why(app_on, service, monkeypatch, secret):
    if secret:
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    else:
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    app = app_on("serverless")
    app.settings["kafka"] = IAM
    log = app.run_to_end("--brokers", service[1], code=1).log
    assert "SASL" in log.splitlines()[-1]
    assert ("no AWS credentials were found" in log) == (secret is None)
    assert "-secret" not in log


def test_the_region_comes_from_a_brokers_name_or_else_the_environment(monkeypatch):

    def signed_for(brokers):
        properties = with_iam_login({"sasl.mechanism": "AWS_MSK_IAM"}, brokers)
        assert properties["security.protocol"] == "SASL_SSL"
        return urlsafe_b64decode(properties["oauth_cb"](None)[0] + "==").decode().split("/")[2]

    # Nothing connects to these names.
    assert signed_for("boot-x.c1.kafka-serverless.us-east-2.amazonaws.com:9098") == "kafka.us-east-2.amazonaws.com"
    assert signed_for("b-1.plant.x.c2.kafka.ap-south-1.amazonaws.com:9098") == "kafka.ap-south-1.amazonaws.com"
    assert signed_for("127.0.0.1:9098") == "kafka.eu-west-1.amazonaws.com"
    monkeypatch.delenv("AWS_REGION")
    with pytest.raises(UsageError, match="set AWS_REGION"):
        signed_for("127.0.0.1:9098")

"""Apache Kafka with the restrictions and the IAM login of managed services. See ManagedService.java."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.broker import MavenBroker, free_ports
from tests.support.kafka_jars import kafka_jars
from tests.support.programs import program

_LOGIN_MODULE = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"


@contextmanager
def managed_broker(folder):
    """Yields a broker and its IAM address. There, a user has every right on a resource that no ACL names."""
    source = Path(__file__).with_name("ManagedService.java")
    options = ["-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", kafka_jars() / "*", "-d", folder]
    subprocess.run([program("javac"), *options, source], check=True)
    address = f"127.0.0.1:{free_ports(None)[0]}"

    def restrict(settings):
        iam = "listener.name.iam.oauthbearer.sasl"
        return settings | {
            "listeners": f"{settings['listeners']},IAM://{address}",
            "advertised.listeners": f"{settings['advertised.listeners']},IAM://{address}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,IAM:SASL_PLAINTEXT",
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            f"{iam}.jaas.config": f'{_LOGIN_MODULE} required unsecuredLoginStringClaim_sub="broker";',
            f"{iam}.server.callback.handler.class": "ManagedService$Iam",
            "create.topic.policy.class.name": "ManagedService$Create",
            "alter.config.policy.class.name": "ManagedService$Alter",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
        }

    with MavenBroker(adapt=restrict, classes=[folder]) as broker:
        yield broker, address

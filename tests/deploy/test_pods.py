"""The chart's pods, as local processes with their own arguments, variables and files."""

import httpx
import pytest
import yaml

from tests.support.kubernetes import local_pod, render, values_file
from tests.support.servers import HOST, free_ports
from tests.support.waiting import PATIENCE, wait_for
from tests.support.workers import files_in

TOKEN = "a-token-for-reading"


def rendered(base, app, **changes):
    """Only the addresses and the topic's name are the test's."""
    app.kafka.create(app.input, 2)
    plan = yaml.safe_load(values_file(base).read_text())["plan"].replace("TOPIC 'readings'", f"TOPIC '{app.input}'")
    return render(base, plan=plan, brokers=app.kafka.address, app=app.name, listenHost=HOST, **changes)


@pytest.mark.external
def test_the_least_values_give_a_worker_that_alerts(app, tmp_path):
    objects = rendered("least", app, port=free_ports(1)[0])
    with local_pod(objects["StatefulSet"], objects, {}, tmp_path) as worker:
        app.send([("pump", {"temp": 95})])
        wait_for(lambda: "FIRING overheat" in (tmp_path / "worker.log").read_text(), "the alert")
        worker.terminate()
        assert worker.wait(PATIENCE) == 0
    assert sorted(path.name for path in (tmp_path / "etc/tocsin").iterdir()) == ["plan.rql", "tocsin.toml"]


@pytest.mark.external
@pytest.mark.long
def test_every_option_gives_workers_and_a_console_that_share_dumps(app, kafka, hook, tmp_path):
    port, console_port = free_ports(2)
    objects = rendered("full", app, port=port, console={"port": console_port})
    secrets = {
        "oncall": {"url": hook.url, "signing-key": "for-tests"},
        "kafka": {"TOCSIN_KAFKA_CLIENT_ID": "from-a-secret"},
        "console": {"token": TOKEN},
    }
    with (
        local_pod(objects["StatefulSet"], objects, secrets, tmp_path) as worker,
        local_pod(objects["console Deployment"], objects, secrets, tmp_path) as console,
        httpx.Client(trust_env=False) as http,
    ):
        members = kafka.admin.describe_consumer_groups([app.name])[app.name].result().members
        assert {(member.group_instance_id, member.client_id) for member in members} == {
            ("plant-tocsin-0.shop", "from-a-secret"),
            ("plant-tocsin-0.shop.1", "from-a-secret"),
        }
        app.send([("pump", {"temp": 80}), ("pump", {"temp": 95})])
        assert [notice["message"] for notice in wait_for(lambda: hook.accepted, "the alert")] == ["pump: 95.0 °C"]
        [dump] = wait_for(lambda: files_in(tmp_path / "var/lib/tocsin/dumps" / app.name), "the dump")
        app.await_commit()  # KEDA goes by these offsets.

        [endpoint] = objects["ServiceMonitor"]["spec"]["endpoints"]
        for number in (port, console_port):
            assert f'app="{app.name}"' in http.get(f"http://{HOST}:{number}{endpoint['path']}").text
        address = f"http://{HOST}:{console_port}/api/dumps/{dump}"
        assert http.get(address).status_code == 401
        assert len(http.get(address, headers={"Authorization": f"Bearer {TOKEN}"}).json()["records"]) == 2
        for process in (worker, console):
            process.terminate()
            assert process.wait(PATIENCE) == 0

"""The chart against Helm and a real API server, and the other files of deploy/."""

import json
import re
import tomllib

import pytest
import yaml

from tests.support.command import ROOT
from tests.support.kubernetes import CHART, DOCKERFILE, api_server, render, template, tool, values_file

SOURCE = "DECLARE k STRING KEY, dump BIGINT STREAM s TOPIC 's'\n"
DUMPS = SOURCE + "RULE r ON s WHEN TRUE DO ALERT 'log' MESSAGE 'it''s -- hot', -- don't\n dump -1 to 1"


def custom_resource(group, version, kind):
    """A stand-in for an operator's own definition, so only the name and the metadata are checked."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.mark.timeout(400)
@pytest.mark.external
@pytest.mark.long
def test_a_real_api_server_takes_it_under_the_restricted_standard(tmp_path):
    with api_server(tmp_path) as kubeconfig:

        def kubectl(*arguments, stdin=None):
            return tool("kubectl", "--namespace=shop", *arguments, stdin=stdin, kubeconfig=kubeconfig).stdout

        def apply(*objects):
            strictly = "--server-side", "--validate=strict", "--warnings-as-errors"
            kubectl("apply", *strictly, "-f", "-", stdin=yaml.safe_dump_all(objects))

        standard = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": standard}},
            {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "paging"}, "value": 1},
            custom_resource("keda.sh", "v1alpha1", "ScaledObject"),
            custom_resource("monitoring.coreos.com", "v1", "ServiceMonitor"),
        )
        kubectl("wait", "--for=condition=Established", "crd", "--all", "--timeout=90s")
        for base in ("least", "full"):  # The second is an upgrade of the first.
            tool("helm", "lint", "--strict", CHART, "-f", values_file(base))
            objects = render(base)
            pods = [
                {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"{base}-{n}"}, "spec": pod["spec"]}
                for n, pod in enumerate(
                    o["spec"]["template"] for o in objects.values() if "template" in o.get("spec", ())
                )
            ]
            apply(*objects.values(), *pods)
        assert len(pods) == 2
        assert {"ScaledObject", "ServiceMonitor", "PodDisruptionBudget"} < set(objects)

        longest = "a" * 53
        for base in ("least", "full"):
            arguments = "upgrade", "--install", longest, CHART, "--namespace=shop", "-f", values_file(base)
            tool("helm", *arguments, kubeconfig=kubeconfig)
        found = kubectl("get", "configmaps", "-l", f"app.kubernetes.io/instance={longest}", "-o", "json")
        assert [item["data"] for item in json.loads(found)["items"]] == [objects["ConfigMap"]["data"]]


@pytest.mark.external
def test_the_pods_roll_when_and_only_when_their_files_change():
    def pod(**changes):
        return render("least", **changes)["StatefulSet"]["spec"]["template"]

    before = pod()
    assert pod(replicas=5) == before
    for change in ({"plan": SOURCE}, {"settings": 'from = "start"'}, {"files": {"a.csv": "k"}}):
        assert pod(**change) != before


def variables(objects):
    return {
        v["name"]: v.get("value") for v in objects["StatefulSet"]["spec"]["template"]["spec"]["containers"][0]["env"]
    }


@pytest.mark.external
def test_the_settings_own_names_and_store_are_kept():
    settings = 'brokers = "b:1"\napp = "old"\n[dumps]\nurl = "s3://evidence/x"'
    objects = render("least", brokers="", plan=DUMPS, settings=settings, keda={"enabled": True})
    assert [variables(objects)[f"TOCSIN_{name}"] for name in ("BROKERS", "APP", "DUMPS_URL")] == [
        "b:1",
        "old",
        "s3://evidence/x",
    ]
    assert "TOCSIN_RULES_ACTIONS" not in variables(objects)
    assert objects["ScaledObject"]["spec"]["triggers"][0]["metadata"]["consumerGroup"] == "old"
    assert "replicas" not in objects["StatefulSet"]["spec"]


@pytest.mark.external
def test_a_plan_that_only_mentions_dumps_needs_no_store_and_stays_text():
    plan = SOURCE + "# DO DUMP 0 TO 1\nRULE r ON s WHEN dump > 0 DO ALERT 'log' MESSAGE '{{ .x }}: \"é\", DUMP 0 TO 1'"
    objects = render("least", plan=plan)
    assert objects["ConfigMap"]["data"]["plan.rql"] == plan
    assert variables(objects)["TOCSIN_RULES_ACTIONS"] == "ALERT,SET"


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"plan": DUMPS}, "pod's own disk"),
        ({"settings": '[rules]\nactions = ["dump"]'}, "pod's own disk"),
        ({"dumps": {"url": "/tmp/dumps"}}, "pod's own disk"),
        ({"settings": '[dumps]\nurl = "file:///tmp"'}, "pod's own disk"),
        ({"env": [{"name": "TOCSIN_DUMPS_URL", "value": "/tmp"}]}, "env can't have TOCSIN_DUMPS_URL"),
        ({"plan": ""}, "set plan"),
        ({"brokers": ""}, "set brokers"),
        ({"image": {"repository": ""}}, "set image.repository"),
        ({"settings": "[kafka"}, "settings is not TOML"),
        ({"console": {"enabled": True}}, "set console.tokenSecret"),
        ({"keda": {"enabled": True, "minReplicas": 0}}, "minReplicas"),
        ({"replica": 3}, "replica"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
@pytest.mark.external
def test_values_that_would_go_wrong_are_refused(changes, reason):
    assert reason in template("least", changes, code=1).stderr


def test_the_dockerfile_copies_all_that_the_package_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    copied = {name for line in re.findall(r"^COPY (?!--)(.*) \S+$", DOCKERFILE, re.MULTILINE) for name in line.split()}
    folders = project["tool"]["setuptools"]["packages"]["find"]["where"]
    assert copied == {"pyproject.toml", "LICENSE", project["project"]["readme"], *folders}
    extras = re.search(r"ARG EXTRAS=(.*)", DOCKERFILE)[1].split(",")
    assert {"protobuf"} <= set(extras) <= set(project["project"]["optional-dependencies"])


@pytest.mark.external
def test_the_compose_file_is_valid_and_opens_ports_on_loopback_alone(monkeypatch):
    monkeypatch.setenv("TOKEN", "sixteen-characters")
    config = tool("docker-compose", "-f", ROOT / "deploy/compose.yaml", "config", "--format=json").stdout
    services = json.loads(config)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", ())} == {"127.0.0.1"}

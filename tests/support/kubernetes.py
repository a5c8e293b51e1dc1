"""The chart through Helm, a real API server on loopback, and a pod as a local process."""

import json
import os
import re
import secrets
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import yaml

from tests.support.command import ROOT
from tests.support.programs import program
from tests.support.servers import HOST, free_ports
from tests.support.waiting import wait_for

CHART = ROOT / "deploy/helm/tocsin"
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()


def tool(name, *arguments, stdin=None, code=0, kubeconfig=os.devnull):
    """Runs Helm or another tool, which never sees the user's own clusters."""
    own = {name: value for name, value in os.environ.items() if not name.startswith(("HELM_", "KUBE"))}
    done = subprocess.run(
        [program(name), *map(str, arguments)],
        input=stdin or "",
        env=own | {"KUBECONFIG": str(kubeconfig), "KUBECACHEDIR": f"{kubeconfig}.cache", "no_proxy": HOST},
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def values_file(name):
    return CHART / f"ci/{name}-values.yaml"


def template(base, changes, code=0):
    arguments = "template", "plant", CHART, "--namespace=shop", "-f", values_file(base), "-f", "-"
    return tool("helm", *arguments, stdin=json.dumps(changes), code=code)


def render(base, **changes):
    """Returns the chart's objects by kind. The console's objects have `console ` in front of their kind."""
    objects = filter(None, yaml.safe_load_all(template(base, changes).stdout))
    return {("console " if o["metadata"]["name"].endswith("-console") else "") + o["kind"]: o for o in objects}


@contextmanager
def _running(command, log, **options):
    with log.open("wb") as file:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print(f"--- {log.name}\n{log.read_text()[-3000:]}")


@contextmanager
def api_server(folder):
    """Runs an API server and yields its kubeconfig. It has no controllers or nodes, so nothing applied to it runs."""
    client, peer, port = free_ports(3)
    store, peers, token = f"http://{HOST}:{client}", f"http://{HOST}:{peer}", secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},tests,tests,system:masters\n")
    subprocess.run([program("openssl"), "genrsa", "-out", "accounts.key"], cwd=folder, check=True, capture_output=True)
    etcd = [
        program("etcd"),
        *("--data-dir=etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
        *(
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        ),
    ]
    server = [
        program("kube-apiserver"),
        *(f"--etcd-servers={store}", f"--bind-address={HOST}", f"--advertise-address={HOST}", f"--secure-port={port}"),
        *("--cert-dir=certificates", "--token-auth-file=tokens.csv", "--authorization-mode=RBAC"),
        *("--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"),
        *(f"--service-account-issuer=https://{HOST}:{port}", "--service-cluster-ip-range=10.0.0.0/24"),
        "--endpoint-reconciler-type=none",
    ]
    cluster = {"server": f"https://{HOST}:{port}", "certificate-authority": "certificates/apiserver.crt"}
    config = {
        "clusters": [{"name": "tests", "cluster": cluster}],
        "users": [{"name": "tests", "user": {"token": token}}],
        "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
        "current-context": "tests",
    }
    (kubeconfig := folder / "kubeconfig").touch(0o600)
    kubeconfig.write_text(json.dumps(config))
    with ExitStack() as stack:
        processes = [
            stack.enter_context(_running(c, folder / f"{Path(c[0]).name}.log", cwd=folder)) for c in (etcd, server)
        ]
        http = stack.enter_context(httpx.Client(verify=False, trust_env=False))
        wait_for(lambda: _answers(http, f"{cluster['server']}/readyz", processes), "the API server", patience=180)
        yield kubeconfig


def _answers(http, url, processes):
    assert all(process.poll() is None for process in processes)
    try:
        return http.get(url).is_success
    except httpx.TransportError:
        return False


@contextmanager
def local_pod(workload, objects, secret_data, root):
    """Does a kubelet's part, with `root` in front of each mount's path. Yields the process once its probes pass."""
    spec = workload["spec"]["template"]["spec"]
    [container] = spec["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    mounted = re.compile(rf"(?<![\w/])(?=({'|'.join(mounts.values())})\b)")
    for volume in spec["volumes"]:
        (folder := Path(f"{root}{mounts[volume['name']]}")).mkdir(parents=True, exist_ok=True)
        files = secret_data[volume["secret"]["secretName"]] if "secret" in volume else {}
        if "configMap" in volume:
            assert volume["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]
            files = objects["ConfigMap"]["data"]
        for name, text in files.items():
            (folder / name).write_text(mounted.sub(str(root), text))

    fields = {"metadata.name": f"{workload['metadata']['name']}-0", "metadata.namespace": "shop"}
    variables = {k: v for s in container.get("envFrom", ()) for k, v in secret_data[s["secretRef"]["name"]].items()}
    for variable in container["env"]:
        match variable:
            case {"name": name, "value": value}:
                variables[name] = mounted.sub(str(root), value)
            case {"name": name, "valueFrom": {"fieldRef": field}}:
                variables[name] = fields[field["fieldPath"]]
            case {"name": name, "valueFrom": {"secretKeyRef": secret}}:
                if secret["key"] in secret_data[secret["name"]] or not secret.get("optional"):
                    variables[name] = secret_data[secret["name"]][secret["key"]]
    arguments = [re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], word) for word in container["args"]]
    entry_point = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.MULTILINE)[1])[-1]
    command = [Path(sys.executable).with_name(entry_point), *arguments]

    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    log, folder = root / f"{container['name']}.log", f"{root}{container['workingDir']}"
    with _running(command, log, cwd=folder, env=variables) as process, httpx.Client(trust_env=False) as http:
        for kind in ("startup", "liveness", "readiness"):
            probe = container[f"{kind}Probe"]["httpGet"]
            url = f"http://{HOST}:{ports[probe['port']]}{probe['path']}"
            wait_for(lambda url=url: _answers(http, url, [process]), f"the {kind} probe")
        yield process

"""Programs that the tests need, fetched once and kept in the user's cache folder, unless they are on the PATH.

`python -m tests.support.programs` fetches them all.
"""

import fcntl
import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

_FROM_CONDA_FORGE = {
    "weed": "seaweedfs=4.18",
    "helm": "kubernetes-helm=4.2.0",
    "kubectl": "kubernetes-client=1.34.3",
    "kube-apiserver": "kubernetes-server=1.34.3",
    "etcd": "etcd=3.4.16",
    "docker-compose": "docker-compose=5.5.1",
}
_TEMPLATES = Path("/usr/share/prometheus/alertmanager")  # Debian's build looks nowhere else.


def alertmanager():
    path = _program("prometheus-alertmanager", "alertmanager", "usr/bin", _unpack_from_debian)
    unpacked = Path(path).parents[2] / _TEMPLATES.relative_to("/")
    if unpacked.exists() and not (_TEMPLATES / "email.tmpl").exists():
        try:
            shutil.copytree(unpacked, _TEMPLATES, dirs_exist_ok=True)
        except OSError:
            raise RuntimeError(f"Alertmanager needs its templates: as root, copy {unpacked} to {_TEMPLATES}") from None
    return path


def weed():
    return from_conda_forge("weed")


def promtool():
    return _program("promtool", "prometheus", "usr/bin", partial(_unpack_from_debian, package="prometheus"))


def from_conda_forge(name):
    return _program(name, _FROM_CONDA_FORGE[name].replace("=", "-"), "bin", _install_from_conda_forge)


def _program(name, package, folder, install):
    if found := shutil.which(name):
        return found
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "tocsin"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{package}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (cache / package).exists():
            with tempfile.TemporaryDirectory(prefix="download-", dir=cache) as scratch:
                install(name, Path(scratch))
                Path(scratch, "root").rename(cache / package)
    return str(cache / package / folder / name)


def _unpack_from_debian(name, scratch, package=None):
    """With package lists of its own, and not installed, which would start a service on every interface."""
    (scratch / "lists/partial").mkdir(parents=True)
    apt = [_tool(name, "apt-get"), "-qq", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
    _run(scratch, *apt, "update")
    _run(scratch, *apt, "download", package or name)
    _run(scratch, "dpkg-deb", "--extract", *scratch.glob("*.deb"), "root")


def _install_from_conda_forge(name, scratch):
    conda = _tool(name, "micromamba", "mamba", "conda")
    channel = ("--override-channels", "-c", "conda-forge")
    _run(scratch, conda, "create", "-y", "-q", "-p", scratch / "root", *channel, _FROM_CONDA_FORGE[name])


def _tool(wanted, *names):
    for path in filter(None, map(shutil.which, names)):
        return path
    raise RuntimeError(f"The tests need `{wanted}`. Put it on the PATH, or {' or '.join(names)} to fetch it with.")


def _run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")


if __name__ == "__main__":
    print(alertmanager(), promtool(), *map(from_conda_forge, _FROM_CONDA_FORGE), sep="\n")

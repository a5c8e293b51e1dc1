"""Finds the programs that the tests run. One that isn't on the PATH is fetched once into the user's cache folder.

Nothing here needs root. `python -m tests.support.programs NAME...` fetches programs ahead of the tests.
"""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

_JAVA = ("openjdk=17", "maven=3.9")
_FROM_CONDA_FORGE = {
    "java": _JAVA,
    "javac": _JAVA,
    "mvn": _JAVA,
    "openssl": ("openssl=3",),
    "weed": ("seaweedfs=4.18",),
    "helm": ("kubernetes-helm=4.2.0",),
    "kubectl": ("kubernetes-client=1.34.3",),
    "kube-apiserver": ("kubernetes-server=1.34.3",),
    "etcd": ("etcd=3.4.16",),
    "docker-compose": ("docker-compose=5.5.1",),
}
_FROM_DEBIAN = {"prometheus-alertmanager": "prometheus-alertmanager", "promtool": "prometheus", "nginx": "nginx"}


class FetchError(RuntimeError):
    """Something that the tests need could not be fetched, and the message says why."""


def program(name: str) -> str:
    """Returns the path of a program. It blocks while the program is fetched, and raises `FetchError` if it can't be."""
    if found := shutil.which(name):
        return found
    if package := _FROM_DEBIAN.get(name):
        return str(next(cached(package, partial(_unpack_from_debian, name, package)).glob(f"usr/*bin/{name}")))
    specs = _FROM_CONDA_FORGE[name]
    folder = specs[0].replace("=", "-")
    return str(cached(folder, partial(_install_from_conda_forge, name, specs, folder)) / "bin" / name)


def cached(name: str, fill: Callable[[Path], Path]) -> Path:
    """Returns a folder of the cache. If it is missing, `fill` makes it inside the scratch folder that it is given.

    It is moved into place when it is whole, so an interrupted download is never used. Other processes wait meanwhile.
    """
    cache = _cache()
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (cache / name).exists():
            with tempfile.TemporaryDirectory(prefix="download-", dir=cache) as scratch:
                fill(Path(scratch)).rename(cache / name)
    return cache / name


def run(folder: Path, *command: str | Path, env: dict[str, str] | None = None) -> None:
    """Runs a step of a download, and raises `FetchError` with its output if it fails."""
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        raise FetchError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "tocsin"


def _install_from_conda_forge(name: str, specs: tuple[str, ...], folder: str, scratch: Path) -> Path:
    """Installs packages with rattler, which takes mirrors and proxies from its own configuration files."""
    import rattler

    async def install() -> None:
        config = rattler.Config.load_from_default_locations("rattler")
        gateway, host = rattler.Gateway.from_config(config), rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, gateway, virtual_packages=host)
        final = _cache() / folder  # Packages have their own path written into them.
        await rattler.install(
            records, scratch / "root", alternative_target_prefix=final, config=config, show_progress=False
        )

    try:
        asyncio.run(install())
    except Exception as error:  # Its exceptions have no base class of their own.
        raise FetchError(f"`{name}` is not on the PATH, and could not be fetched from conda-forge: {error}") from error
    return scratch / "root"


def _unpack_from_debian(name: str, package: str, scratch: Path) -> Path:
    """Unpacks a package without installing it, which would need root and start a service on every interface."""
    if not shutil.which("apt-get"):
        raise FetchError(f"The tests need `{name}`. Put it on the PATH, or apt-get to fetch it with.")
    (scratch / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
    run(scratch, *apt, "update")
    run(scratch, *apt, "download", package)
    run(scratch, "dpkg-deb", "--extract", *scratch.glob("*.deb"), "root")
    if name == "prometheus-alertmanager":
        # Debian's build reads its templates from one fixed path, where only root may put them. This copy gets a
        # relative path of the same length, and `Alertmanager` links `usr` into the folder that it runs in.
        binary, templates = scratch / "root/usr/bin" / name, b"usr/share/prometheus/alertmanager"
        binary.write_bytes(binary.read_bytes().replace(b"/" + templates, templates + b"/"))
    return scratch / "root"


if __name__ == "__main__":
    try:
        print(*map(program, sys.argv[1:] or [*_FROM_CONDA_FORGE, *_FROM_DEBIAN]), sep="\n")
    except FetchError as error:
        sys.exit(str(error))

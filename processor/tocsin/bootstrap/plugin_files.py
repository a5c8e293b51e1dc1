"""Imports a plugin that is one Python file, and is not installed."""

import os
import sys
import traceback
from functools import cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from itertools import count
from pathlib import Path
from types import ModuleType

from tocsin.common.errors import RunError, UsageError

_imported: dict[Path, tuple[bytes, ModuleType]] = {}


def import_file(given: Path) -> ModuleType:
    """Returns the file's module. The file runs once, and again only if its text has changed.

    It can import the modules beside it. Raises `UsageError` if it can't be read, and `RunError` if it fails.
    """
    if given.suffix != ".py":
        raise UsageError(f"the plugin {given} is not a Python file: its name must end in .py")
    path = given.resolve()
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UsageError(f"can't read the plugin {given}: {error.strerror}") from None
    if path in _imported and _imported[path][0] == source:
        return _imported[path][1]
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # It goes last, so that no file beside it hides a library.
    name = _module_name(path)
    module = None if path in _imported else sys.modules.get(name)
    _imported[path] = source, module or _run(name, path, source, given)
    return _imported[path][1]


def imported_names() -> list[str]:
    """Returns the names of the modules that `import_file` has made."""
    return [module.__name__ for _, module in _imported.values()]


def _module_name(path: Path) -> str:
    """Returns the name that `import` finds the file under, which a saved model may refer to, or else a new one."""
    if path in _imported:
        return _imported[path][1].__name__
    if path.stem.isidentifier() and path.stem != "__main__":
        spec = getattr(sys.modules[path.stem], "__spec__", None) if path.stem in sys.modules else find_spec(path.stem)
        if Path(spec.origin or "").resolve() == path if spec else path.stem not in sys.modules:
            return path.stem
    names = (f"{path.stem.replace('.', '_')}_file{n or ''}" for n in count())
    return next(name for name in names if name not in sys.modules and not find_spec(name))


def _run(name: str, path: Path, source: bytes, given: Path) -> ModuleType:
    spec = spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = module_from_spec(spec)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_globals is vars(module)]
        reason = f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and not lines:
            lines, reason = [error.lineno or 1], f"{type(error).__name__}: {error.msg}"
        raise RunError(
            f"the plugin {given} failed to load{f' in line {lines[-1]}' if lines else ''}: {reason}"
        ) from error
    return module


@cache
def keep_forks_working() -> None:
    """Gives each forked process one OpenMP thread, if a model's library has brought threadpoolctl.

    A fork lacks its parent's threads, and GNU OpenMP would wait for them for ever once the parent had used them.
    """

    def limit() -> None:
        if control := sys.modules.get("threadpoolctl"):
            control.threadpool_limits(1, "openmp")

    os.register_at_fork(after_in_child=limit)

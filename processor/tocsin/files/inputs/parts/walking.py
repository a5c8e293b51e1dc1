"""This module finds the files below a folder that match a glob."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from tocsin.common.errors import UsageError
from tocsin.files.inputs.parts import layouts
from tocsin.files.inputs.parts.trees import Entry, Tree, below

MOST_DEPTH = 100


@dataclass(frozen=True, slots=True)
class Part:
    """A part is one file of an input."""

    tree: Tree
    path: str
    real: str
    """This is the path with no links in it."""
    entry: Entry


class _Glob(NamedTuple):
    """This is what is left of a glob at some folder. A folder that matches brings all that is below it."""

    steps: Sequence[str]
    reached: frozenset[int] = frozenset({0})
    """The next name may match each of these steps. There can be several, since `**` matches any number of folders."""

    @property
    def matches(self) -> bool:
        return len(self.steps) in self._ahead()

    def after(self, name: str) -> "_Glob":
        reached, hidden = set(), layouts.is_hidden(name)
        for n in self._ahead():
            step = self.steps[n] if n < len(self.steps) else "**"
            if step == "**":
                reached |= set() if hidden else {n}
            elif name == step or (fnmatchcase(name, step) and (not hidden or layouts.is_hidden(step))):
                reached.add(n + 1)
        return _Glob(self.steps, frozenset(reached))

    def _ahead(self) -> set[int]:
        ahead = set(self.reached)
        for n, step in enumerate(self.steps):
            if step == "**" and n in ahead:
                ahead.add(n + 1)
        return ahead


def walk(tree: Tree, top: str, steps: Sequence[str]) -> Iterator[Part]:
    """Yields the parts in order of their names. `steps` are the pieces of a glob between its slashes."""
    seen: set[tuple[str, frozenset[int]]] = set()

    def visit(folder: str, real: str, glob: _Glob, committed: set[str] | None, depth: int) -> Iterator[Part]:
        if (real, glob.reached) in seen:
            return
        seen.add((real, glob.reached))
        if depth > MOST_DEPTH:
            raise UsageError(f"{tree.address(top)} has folders that are over {MOST_DEPTH} deep")
        entries = tree.children(folder)
        if (own := layouts.committed_names(tree, folder, entries)) is not None:
            committed = own
        globs = {name: after for name in entries if (after := glob.after(name)).reached}
        files = {name for name, after in globs.items() if entries[name].size is not None and after.matches}
        layouts.refuse_copies(tree, folder, files)
        for name in layouts.in_order(globs):
            entry, path = entries[name], below(folder, name)
            target = tree.real(path) if entry.is_link else below(real, name)
            if entry.size is None and not below(real, "").startswith(below(target, "")):  # That link would lead up.
                yield from visit(path, target, globs[name], committed, depth + 1)
            elif name in files and (committed is None or name in committed):
                yield Part(tree, path, target, entry)

    return visit(top, tree.real(top), _Glob(steps), _committed_above(tree, top), 0)


def _committed_above(tree: Tree, top: str) -> set[str] | None:
    """Looks for the log of a table that the folder is only a partition of, or the `data` folder of."""
    folder = tree.real(top)
    while "=" in (name := folder.rpartition("/")[2]) or name == "data":
        folder = folder.rpartition("/")[0]
        markers = []
        for marker in layouts.MARKERS:
            with suppress(UsageError):  # The user may have the right to list only what they named.
                markers += [marker] if tree.children(below(folder, marker)) else []
        if (names := layouts.committed_names(tree, folder, markers)) is not None:
            return names
    return None

"""The source has no import cycle, even through an import that is in a function or only for types."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_no_module_is_part_of_an_import_cycle():
    graph = grimp.build_graph("tocsin", "tocsin_plugins", cache_dir=None)
    importers = {module: graph.find_modules_that_directly_import(module) for module in graph.modules}
    assert any(importers.values())
    try:
        TopologicalSorter(importers).prepare()
    except CycleError as error:
        pytest.fail(f"Each of these modules imports the next: {' -> '.join(error.args[1])}", pytrace=False)

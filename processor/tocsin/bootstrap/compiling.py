"""Finds the kernels of Tocsin and of the installed plugins, and has them compiled."""

from tocsin.bootstrap.registry import installed, load_catalog
from tocsin.kernels import ahead


def compile_kernels() -> int:
    """Gives how many were not compiled before. This forks, so it comes before any thread or Kafka client."""
    from tocsin.engine.windows.folds import declare_kernels

    for aggregate in load_catalog().aggregates.values():
        declare_kernels(aggregate)
    ahead.import_kernels(sorted({"tocsin", *(entry.module.partition(".")[0] for entry in installed())}))
    return ahead.compile_missing()


def compile_if_needed() -> None:
    """A worker calls this before it joins its group, where a pause to compile would cost it its partitions."""
    if ahead.missing():
        compile_kernels()

"""Finds the kernels of Tocsin and of the installed plugins, and has them compiled."""

from tocsin.bootstrap.registry import installed, load_catalog
from tocsin.kernels import ahead


def compile_kernels() -> int:
    """Compiles the missing kernels, and returns their number.

    It forks, so call it before any thread or Kafka client has started.
    """
    from tocsin.engine.windows.folds import declare_kernels

    for aggregate in load_catalog().aggregates.values():
        declare_kernels(aggregate)
    ahead.import_kernels(sorted({"tocsin", *(entry.module.partition(".")[0] for entry in installed())}))
    return ahead.compile_missing()


def compile_if_needed() -> None:
    """Compiles any missing kernels. A worker calls this before it joins its group, where the pause would cost it its
    partitions.
    """
    if ahead.missing():
        compile_kernels()

"""`make fuzz`: libFuzzer, through atheris, keeps the inputs that reach new code and has the target mutate them."""

import argparse
import functools
import logging
import os
import resource
import sys
import time
from pathlib import Path
from random import Random
from types import CodeType, FunctionType

import atheris

MEMORY_BYTES = 2 * 2**30
_LONGEST_INPUT = 20_000
_SECONDS_WITHOUT_PYTHON = 60
"""A loop in a compiled library never sees the signal that ends a slow input. libFuzzer then saves it, and stops."""


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
    parser.add_argument("target", choices=["plans", "payloads"])
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--again", type=Path, nargs="+", metavar="FILE", help="only run these saved inputs")
    options = parser.parse_args()

    os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # Arrow's own reserves more addresses than the cap allows.
    os.environ["MALLOC_ARENA_MAX"] = "1"
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    logging.disable()
    if options.again:
        sys.exit(_again(options.target, options.again))
    with atheris.instrument_imports(include=["tocsin", "tocsin_plugins"]):
        import tocsin_plugins.formats._avro_messages
        import tocsin_plugins.formats.protobuf.messages  # noqa: F401
        from tests.fuzz import trial

        _spare_kernels()
        seeds = trial.TARGETS[options.target].seeds()
    _fuzz(trial, seeds, options)


def _spare_kernels():
    """Numba can't compile what atheris has instrumented, so each function that a kernel uses gets its own code back."""
    from tocsin.kernels import cache

    def codes(code):
        yield code
        for constant in code.co_consts:
            yield from codes(constant) if isinstance(constant, CodeType) else ()

    def digest(value, real=cache._digest_of_definition):
        if isinstance(value, FunctionType) and (path := Path((code := value.__code__).co_filename)).is_file():
            plain = {(c.co_name, c.co_firstlineno): c for c in codes(compile(path.read_bytes(), str(path), "exec"))}
            value.__code__ = plain[code.co_name, code.co_firstlineno]
        return real(value)

    cache._digest_of_definition = functools.cache(digest)


def _again(name, files):
    from tests.fuzz import trial

    failures = {file: trial.attempt(trial.TARGETS[name], file.read_bytes()) for file in files}
    for file, failure in failures.items():
        print(f"{file}: {failure.report if failure else 'passes'}")
    return any(failures.values())


def _fuzz(trial, seeds, options):
    target, folder = trial.TARGETS[options.target], Path(".cache/fuzz", options.target)
    corpus, failures = folder / "corpus", folder / "failures"
    corpus.mkdir(parents=True, exist_ok=True)
    failures.mkdir(exist_ok=True)
    for n, seed in enumerate(seeds):
        (corpus / f"seed-{n}").write_bytes(seed)
    places, count, began = set(), 0, time.process_time()

    def mutate(data, _, seed):
        return target.mutate(data, Random(seed))[:_LONGEST_INPUT]

    def run(data):
        nonlocal count
        count += 1
        if (failure := trial.attempt(target, data)) and failure.place not in places:
            places.add(failure.place)
            (failures / failure.place).write_bytes(trial.shrunk(target, data, failure))
            print(f"{failure.report}saved as {failures / failure.place}\n", flush=True)
        if (spent := time.process_time() - began) > options.seconds:
            print(f"{options.target}: {count:,} inputs in {spent:.0f} s of CPU, {len(places)} faults", flush=True)
            os._exit(bool(places))  # libFuzzer takes any other exit for a crash.

    flags = {"seed": options.seed, "max_len": _LONGEST_INPUT, "timeout": _SECONDS_WITHOUT_PYTHON}
    flags |= {"report_slow_units": _SECONDS_WITHOUT_PYTHON}
    flags |= {"artifact_prefix": f"{failures}/", "verbosity": 0, "len_control": 0, "mutate_depth": 3}
    arguments = [sys.argv[0], *(f"-{name}={value}" for name, value in flags.items()), str(corpus)]
    atheris.Setup(arguments, run, custom_mutator=mutate)
    atheris.Fuzz()


main()

"""`tocsin compile` fills the cache with the kernels' machine code and the parsers' tables."""

from tocsin.cli import printing
from tocsin.common import disk_cache
from tocsin.common.errors import RunError
from tocsin.language.syntax import parser


def compile() -> None:
    """Compile Tocsin's machine code now, and not at the first run."""
    from tocsin.bootstrap.compiling import compile_kernels
    from tocsin.kernels import cache
    from tocsin.kernels.kernel import ALL

    # Each parser's tables are saved at its first use.
    parser.parse("LET a = 1")
    parser.parse_expression("1")
    parser.parse_query("SELECT * FROM a")
    count = compile_kernels()
    if cache.unsaved:
        raise RunError(f"can't write to {' or '.join(map(str, disk_cache.folders()))}")
    loaded = [kernel.address for kernel in ALL]  # Asking for its address loads a kernel, which shows that it works.
    printing.say(f"{len(loaded)} kernels are ready, of which {count} had to be compiled")

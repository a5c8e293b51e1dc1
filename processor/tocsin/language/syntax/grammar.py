"""This module makes parsers from `grammar.lark`.

Their tables take a fifth of a second to work out, so they are cached on disk.
"""

import hashlib
import sys
from importlib.resources import files
from io import BytesIO
from typing import Any

import lark

from tocsin.common import disk_cache

_SOURCES = ("grammar.lark", "grammar.py", "parser.py")
"""A cached parser depends on the grammar, and on the modules that give it its options."""


def load_parser(start: str, **options: Any) -> lark.Lark:
    """Returns the parser for one start rule of the grammar. `options` are Lark's."""
    sources = [files(__package__).joinpath(name).read_text("utf-8") for name in _SOURCES]
    digest = hashlib.sha256(repr((sources, lark.__version__, sys.implementation.cache_tag)).encode())
    name = f"parser.{start}.{digest.hexdigest()[:20]}"
    if saved := disk_cache.read(name):
        return lark.Lark.load(BytesIO(saved))
    parser, buffer = lark.Lark(sources[0], parser="lalr", start=start, **options), BytesIO()
    parser.save(buffer)
    disk_cache.write(name, buffer.getvalue())
    return parser

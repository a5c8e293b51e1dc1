"""This module finds the files that a .proto file imports. It needs none of Protobuf's libraries."""

import re

_TOKEN = re.compile(
    rb"""//[^\n]* | /\*.*?(?:\*/|\Z)
    | "(?:[^"\\\n]|\\.)*+"? | '(?:[^'\\\n]|\\.)*+'? | \w+ | \S""",
    re.VERBOSE | re.DOTALL,
)
_PLAIN_PATH = re.compile(r"(?:\.?[\w@+-][\w@+. -]*/)*\.?[\w@+-][\w@+. -]*")
_LONGEST_PATH = 200


def imports_of(text: bytes) -> list[str]:
    """Returns the names of the imports that could be the user's own files. The compiler reports any that is wrong."""
    names, follows_import = [], False
    for found in _TOKEN.finditer(text):
        token = found[0]
        if follows_import and token[0] in b"\"'":
            names.append(token[1:-1].decode(errors="replace"))
        if not token.startswith((b"//", b"/*")):
            follows_import = token == b"import" or (follows_import and token in (b"public", b"weak", b"option"))
    return [name for name in names if is_plain_path(name) and not name.startswith("google/protobuf/")]


def is_plain_path(name: str) -> bool:
    """Whether a name is a relative path that stays within its folder."""
    return len(name.encode()) <= _LONGEST_PATH and bool(_PLAIN_PATH.fullmatch(name))

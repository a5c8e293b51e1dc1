"""A page is one HTML file that needs nothing else. Users' text is in it only as JSON, and is drawn only as text."""

import base64
import hashlib
import json
import os
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

from tocsin.common.arguments import argument
from tocsin.common.errors import UsageError

# The server's console has these styles and scripts too.
SHARED_STYLES = (
    "report.css",
    "tables.css",
    "explorer.css",
    "chart.css",
    "text.css",
    "records.css",
)
SHARED_SCRIPTS = ("chart.js", "zoom.js", "bars.js", "text.js", "records.js")

_STYLES = (
    *SHARED_STYLES,
    "sweep.css",
    "near.css",
    "print.css",
)
# The scripts share one scope. The last of them draws the page.
_SCRIPTS = (
    *SHARED_SCRIPTS,
    "parts.js",
    "tables.js",
    "explorer.js",
    "sweep.js",
    "near.js",
    "print.js",
    "report.js",
)


def require_writable(path: Path) -> None:
    """Raises UsageError now, rather than after a long read. The suffix keeps a slip from overwriting a plan or data."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{argument('--report')} takes a file that ends in .html, and not {path}")
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise UsageError(f"can't write {path}: {'it is a folder' if path.is_dir() else 'check its folder'}")


def write_page(path: Path, content: dict[str, Any]) -> None:
    try:
        path.write_text(page_html(content), encoding="utf-8", errors="replace", newline="\n")
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}") from None


def page_html(content: dict[str, Any]) -> str:
    style, script = bundle(_STYLES), bundle(_SCRIPTS)
    policy = f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}"
    data = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{escape(f"{content['kind']} of {content['title']}")}</title>
<style>{style}</style>
</head>
<body>
<noscript>This page is drawn by a script of its own.</noscript>
<script type="application/json" id="content">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def bundle(names: Sequence[str]) -> str:
    """Returns the text of these files of this package, one after another."""
    return "".join((files("tocsin.backtest.report") / name).read_text(encoding="utf-8") for name in names)


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

"""Serves the console's files, and the sign-in page. That page has its style inline, since the files need a token."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse

from tocsin.backtest.report.page import SHARED_SCRIPTS, SHARED_STYLES, bundle

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_STYLE = """
:root { color-scheme: light dark; font: 15px system-ui, sans-serif }
form { display: grid; gap: 12px; width: 320px; margin: 20vh auto }
input, button { font: inherit; padding: 8px 10px }
h1, p { margin: 0 }
"""
_SIGN_IN = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Tocsin</title><link rel="icon" href="data:,"><style>{style}</style>
<form method="post"><h1>Tocsin</h1><p>{words}</p>
<input name="token" type="password" aria-label="Token" autofocus required><button>Sign in</button></form>
"""

POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; "
    f"style-src 'self' 'sha256-{base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()}'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

routes = APIRouter(include_in_schema=False)


def sign_in_page(wrong: bool = False, made_token: bool = False) -> Response:
    """Returns the form for a token. It posts to its own address, so the browser keeps the part after a link's `#`."""
    words = "That is not a token of this server." if wrong else "Enter the token, or the write token to change rules."
    if made_token:
        words += " Each start of tocsin serve makes a new one, and shows it in a link."
    return HTMLResponse(_SIGN_IN.format(style=_STYLE, words=words), 401, {"www-authenticate": "Bearer"})


@routes.get("/")
async def console() -> Response:
    return await asset("index.html")


@routes.get("/console/{name}")
async def asset(name: str) -> Response:
    if name not in _assets():
        raise HTTPException(404)
    return Response(_assets()[name], media_type=_TYPES[PurePath(name).suffix])


@cache
def _assets() -> dict[str, bytes]:
    shared = {"chart.js": bundle(SHARED_SCRIPTS).encode(), "report.css": bundle(SHARED_STYLES).encode()}
    own = (files("tocsin.server") / "console").iterdir()
    return shared | {file.name: file.read_bytes() for file in own if PurePath(file.name).suffix in _TYPES}

"""Answers queries over an app's committed state, and offers them through an HTTP API, a console and MCP tools.

`queries/` keeps the answers current, `web/` serves them, and `console/` has the browser's files. The API and
`mcp_tools.py` change rules and silences through `commands.py`.
"""

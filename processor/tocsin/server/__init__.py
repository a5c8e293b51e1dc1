"""Queries over an app's committed state, and the HTTP API, console and MCP tools that offer them."""

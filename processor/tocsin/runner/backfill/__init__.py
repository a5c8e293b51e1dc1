"""Warms cold state beside a running app. docs/internals/architecture.md has the steps."""

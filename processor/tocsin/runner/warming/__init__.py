"""Warms cold state beside a running app. docs/architecture.md has the steps."""

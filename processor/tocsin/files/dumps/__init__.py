"""Writes dumps, and keeps them in a folder or an object store."""

"""Reads committed effects from the outbox, and tracks how far each destination has come."""

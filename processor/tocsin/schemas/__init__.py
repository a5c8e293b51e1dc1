"""Avro schemas of all that Tocsin stores or publishes."""

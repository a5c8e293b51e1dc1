"""This package has the Avro schemas of all that Tocsin stores or publishes. `avro.py` reads and writes with them."""

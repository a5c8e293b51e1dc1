"""This package turns the messages of input topics into batches for an engine.

Start with `feeding.py`, which workers and replays call for each run of messages. It decodes them with `decoding.py`,
which gets the key fields from `keys.py` and the headers and metadata from `envelope.py`. `tables.py` reads the topics
of TABLEs.
"""

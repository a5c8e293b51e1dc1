"""This package has the built-in formats of messages: JSON, Avro and Protobuf.

To add a format:

1. Copy `json.py`'s class `Json` and its `register_formats` into a new module. Subclass `DocumentFormat`, set `name`,
   and write `document`, which parses one payload, and `encoder`. Leave `decoder` out: the inherited one makes columns
   of what `document` returns, and JSON's own is only there for speed.
2. Name the module under the plugin entry points in `pyproject.toml`, and install the project again.
3. Test it in `tests/plugins/formats/`, and describe it in `docs/reference/encodings.md`.

`avro.py` is the smallest module, and the one to copy if the format needs a schema or a library that is slow to import.
The contract of each method is in `tocsin/plugin/_formats.py`.

Each format has a fast reader for ordinary payloads, and a general one that has the rules and words the errors. For JSON
those are `_json_structs.py` and `json.py`; for Avro, `_avro_columns.py` and `_avro_schema.py`. Protobuf has a
package of its own.
"""

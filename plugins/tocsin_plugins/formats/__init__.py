"""The formats of messages: JSON and Avro."""

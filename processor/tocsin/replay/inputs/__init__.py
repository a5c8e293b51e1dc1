"""The kinds of input that a replay reads: files and topics."""

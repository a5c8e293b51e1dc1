"""This package takes rows from one stage to the next, within the partition or through the shuffle topic.

Start with `exchange.py`. A row leaves its task by `outlets.py` and `senders.py`, waits in `output_buffer.py`, travels
in `batches.py`, and is put in order by `merge.py`, as far as `sender_reports.py` allows.
"""

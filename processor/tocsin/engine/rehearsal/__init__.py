"""This package lets a batch function be called once for many records, though a pipeline takes them one at a time.

A *rehearsal* runs ahead of the pipeline. It computes only the function's arguments, on copies of the keys' state, and
then calls the function. The pipeline looks each result up by its arguments. So a rehearsal decides nothing: where it
has foreseen the wrong arguments, the lookup misses, and the function is called for that one row.

Start at `rehearsal.py`. `language/analysis/batch_calls.py` works out what a rehearsal has to compute.
"""

"""This package has the engine's share of a backfill, which warms the state that an edit has left cold.

The running engine suspends the rules that read cold state (`suspensions.py`) at a cut (`cuts.py`). A second engine
reads history (`side_engine.py`), wakes those rules at the cut (`waking.py`) and records what they decide
(`verdicts.py`). Its state then joins the running engine (`graft.py`).
"""

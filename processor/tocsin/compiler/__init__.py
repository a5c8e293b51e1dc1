"""Checked plan to specialised Python functions. No I/O."""

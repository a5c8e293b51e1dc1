"""Turns a syntax tree into a checked plan, with one module for each kind of statement."""

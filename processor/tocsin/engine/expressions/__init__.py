"""Turns checked expressions into steps. Kernels compute with numbers and times, and Python with the rest."""

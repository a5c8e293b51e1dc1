"""Decides whether an effect may go out now: silences, rate limits and the current stored rules."""

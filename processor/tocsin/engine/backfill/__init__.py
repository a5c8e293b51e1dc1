"""The engine's share of warming: what is suspended and since when, and how warm state joins a running engine."""

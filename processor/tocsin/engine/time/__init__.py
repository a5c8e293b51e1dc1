"""Timers, and the ticks by which a worker tells the engine of idle time."""

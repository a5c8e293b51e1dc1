"""One partition's keys, clocks, timers and captures. No I/O, no wall clock, no threads."""

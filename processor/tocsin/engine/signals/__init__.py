"""The stream algebra of signals, which are sampled at a fixed interval."""

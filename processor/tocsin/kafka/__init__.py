"""Topics, consuming, checkpoints and restore."""

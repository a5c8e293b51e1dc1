"""Settings, the plugin registry, and thin commands that pass them down."""

"""Why a rule fired for a key at a time, or why not."""

"""One module a command. Each imports inside its function what is slow to load, so that `check` starts quickly."""

"""Records from files; dump containers and their store."""

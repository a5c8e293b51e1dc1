"""The records of an app's own topics: firings, dead letters, failures and the journal."""

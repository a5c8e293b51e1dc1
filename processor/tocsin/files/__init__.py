"""This package reads records from files, in `inputs/`, and writes and stores dumps, in `dumps/`."""

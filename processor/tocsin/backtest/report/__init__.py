"""A study or a dump as one HTML page."""

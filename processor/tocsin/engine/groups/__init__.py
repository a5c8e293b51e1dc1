"""GROUP BY: tumbling windows, and live groups over an index."""

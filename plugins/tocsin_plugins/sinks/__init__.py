"""Where ALERT can send its notices."""

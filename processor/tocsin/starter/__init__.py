"""A first plan, guessed from a sample of the data."""

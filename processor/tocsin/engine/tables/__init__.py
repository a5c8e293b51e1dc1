"""Tables, and the LOOKUP operator that reads them."""

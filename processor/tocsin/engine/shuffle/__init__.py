"""Takes rows from one stage to the next, within the partition or through the shuffle topic."""

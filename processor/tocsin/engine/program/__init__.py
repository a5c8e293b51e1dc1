"""Programs: chains of kernels that run on one record at a time, and pass its values to each other in registers."""

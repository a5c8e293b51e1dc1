"""The operators. Each module declares an operator's cells, and adds its steps to a flow's pipeline."""

"""Rules: when they fire and resolve, and what their actions get."""

"""What a rule can do: ALERT, DUMP, SET and SYSTEM."""

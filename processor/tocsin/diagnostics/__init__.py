"""What a run tells its user: counts, warnings, and a check that the input fits the plan."""

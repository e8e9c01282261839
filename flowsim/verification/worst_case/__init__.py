"""The search for a start that breaks a claim."""

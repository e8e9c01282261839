"""From a user's text or Python code to SymPy expressions."""

"""A training run: its plan, its solves and their confirmation."""

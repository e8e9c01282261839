"""Discrete optimisers on ready-made networks, side by side."""

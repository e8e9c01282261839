"""Flows: their general form, their guarantees, and the registry."""

# Importing them registers them.
from flowsim.definitions.flows import accelerated, adaptive, classical, fixed_time, newton  # noqa: F401

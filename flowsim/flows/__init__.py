"""Flows: their general form, their guarantees, and the registry."""

from flowsim.flows import classical, fixed_time  # noqa: F401  (importing them registers them)

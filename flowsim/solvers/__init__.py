"""Steppers that advance a system towards a goal. They know no flow and no problem by name."""

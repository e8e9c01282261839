"""Holds runs against guarantees, and gives verdicts."""

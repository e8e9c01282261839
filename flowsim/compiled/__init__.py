"""Numba plumbing, and the tapes that carry smooth maps into compiled code."""

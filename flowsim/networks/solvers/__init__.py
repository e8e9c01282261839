"""Steppers for a network's weights, and the curvature that limits their steps."""

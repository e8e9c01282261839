"""Ready-made models and data sets."""

"""Records of what happened: paths, runs and reports."""

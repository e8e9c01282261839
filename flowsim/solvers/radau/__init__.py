"""The default solver: Radau IIA with its unknowns on the graph of the law, compiled."""

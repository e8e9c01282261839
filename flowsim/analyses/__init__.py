"""Questions that take many runs to answer: saddles, time budgets, disturbances, step sizes."""

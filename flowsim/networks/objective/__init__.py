"""A torch model, its loss and its data, as a function of the flat weights."""

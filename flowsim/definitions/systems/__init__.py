"""A vector field of the user's own, split into the general form of a flow."""

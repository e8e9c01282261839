"""How a run ends: where it comes to rest, and the time that is left."""

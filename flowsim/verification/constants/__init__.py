"""An objective's constants: proved by interval arithmetic, or else estimated by search."""

"""Many runs: their plan, the workers that share them, and resumption."""

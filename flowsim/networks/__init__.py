"""Training a torch model as a flow: its objective, solvers, data and ready-made models."""

from flowsim.core.arguments import missing_extra

with missing_extra("torch"):
    import torch  # noqa: F401
    import torchdiffeq  # noqa: F401

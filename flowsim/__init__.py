"""Optimisation as continuous-time dynamics.

The public names are listed in ``__init__.pyi``, and each is imported on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# A star import must not need the torch extra.
__all__ = [name for name in __all__ if name not in ("dataset", "model", "optim", "train")]

"""Large sweeps of τ-bench-style trials, with pass^k, intervals and cost.

The names in `__init__.pyi` are the public interface. Every module below but `plugin` is private.
"""

import lazy_loader

# Each name is imported on first use, so that `import tausweep` and `tausweep --help` are instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

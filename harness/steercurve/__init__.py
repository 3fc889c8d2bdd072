"""What a steering vector buys and what it costs."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that the commands that need no model never load torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

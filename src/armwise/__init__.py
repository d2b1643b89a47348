"""Take a product experiment from its plan to a decision that you can trust.

Start with `load` or `Experiment`. `designs.register` and `metrics.register` add your own design
or kind of metric.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__: str

if TYPE_CHECKING:
    from armwise import designs as designs
    from armwise import metrics as metrics
    from armwise.public import *  # noqa: F403
else:
    # Imported on first use, so that the command hears Ctrl-C from its first moment.
    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("armwise")
        if name in ("designs", "metrics"):
            return import_module(f"armwise.{name}")
        public = import_module("armwise.public")
        if name != "__all__" and name not in public.__all__:
            raise AttributeError(f"module 'armwise' has no attribute {name!r}")
        return getattr(public, name)

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__", "designs", "metrics"]

"""Take a product experiment from its plan to a decision that you can trust."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from armwise.api.public import *  # noqa: F403
else:
    # Imported on first use, so that the command hears Ctrl-C from its first moment.
    def __getattr__(name: str) -> object:
        public = import_module("armwise.api.public")
        if name != "__all__" and name not in public.__all__:
            raise AttributeError(f"module 'armwise' has no attribute {name!r}")
        return getattr(public, name)

    def __dir__() -> list[str]:
        return __getattr__("__all__")

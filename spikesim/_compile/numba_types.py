"""numba's internal classes, for annotations alone. A later numba may move them without harm."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.datamodel import DataModelManager
    from numba.core.dispatcher import Dispatcher
    from numba.core.typing import Context, Signature
else:
    BaseContext = Context = DataModelManager = Dispatcher = Signature = object

__all__ = ["BaseContext", "Context", "DataModelManager", "Dispatcher", "Signature"]

"""A cell's `Simulator` on its way to another process. Tables are large, and travel apart."""

import functools
import io
import pickle
from pathlib import Path
from typing import Any, NamedTuple

from .._model.data import Table, load_table
from .._run.pickling import ByValue


class Parcel(NamedTuple):
    pickled: bytes
    tables: dict[str, Any]  # by name: each a Table, or a file that holds it

    def opened(self) -> Any:
        tables = {k: _loaded(v) if isinstance(v, Path) else v for k, v in self.tables.items()}

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: str) -> Table:
                return tables[name]

        return Unpickler(io.BytesIO(self.pickled)).load()


def parcel_of(simulator: Any) -> Parcel:
    tables = {}

    class Pickler(ByValue):
        def persistent_id(self, thing: Any) -> str | None:
            if not isinstance(thing, Table):
                return None
            tables[str(thing)] = thing
            return str(thing)

    Pickler(stream := io.BytesIO()).dump(simulator)
    return Parcel(stream.getvalue(), tables)


_loaded = functools.lru_cache(4)(load_table)

"""A cell's seed."""

import hashlib
import json

from .axes import Address


def cell_seed(root: int, address: Address) -> int:
    """128 bits from the root seed and the cell's own values, whatever else is in the grid."""
    text = json.dumps([str(root), sorted(address)])
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:16], "big")

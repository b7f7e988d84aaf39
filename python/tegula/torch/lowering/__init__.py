"""How each ATen op is spelled in graph IR, a file for each family."""

from tegula.torch.lowering import elementwise, indexing, layout, normalisations, products, reductions, windows
from tegula.torch.lowering.table import LOWERINGS, VIEWS, Call

__all__ = [
    "LOWERINGS",
    "VIEWS",
    "Call",
    "elementwise",
    "indexing",
    "layout",
    "normalisations",
    "products",
    "reductions",
    "windows",
]

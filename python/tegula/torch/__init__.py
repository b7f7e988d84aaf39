"""Tegula as a backend of `torch.compile`. docs/how-to/pytorch.md is the manual."""

from tegula.torch.operators import register_op
from tegula.torch.report import Report, reports
from tegula.torch.tracing import backend

__all__ = ["Report", "backend", "register_op", "reports"]

"""An exception inside the backend must not stop a program that PyTorch can run, and must not go unseen either."""

import warnings


class Failure(str):
    """The reason for an op that Tegula meant to run, and could not."""

    __slots__ = ()


def failure(error: Exception) -> Failure:
    """Also warns, since PyTorch takes over with no other sign."""
    text = f"{type(error).__name__}: {error}"
    warnings.warn(f"Tegula failed on part of a graph, which PyTorch runs instead. {text}", stacklevel=2)
    return Failure(f"a way past an error ({text})")

from typing import Literal

Kind = Literal["trace", "argument", "fault", "file", "unsupported", "device", "internal"]


class Error(RuntimeError):
    """Whatever Tegula refuses, or fails at. `kind` says who is to blame, as `tg::ErrorKind` does.

    `status` is what a custom operator's kernel gave `tg::exit`, or None.
    """

    __module__ = "tegula"

    def __init__(self, message: str, kind: Kind = "argument", status: int | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status

"""What `torch.compile(..., options={...})` may set."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from tegula._error import Error


@dataclass(frozen=True)
class Options:
    """All but `freeze` are as for `tegula.load`."""

    freeze: bool = False
    fuse: bool = True
    winograd: bool = True
    tune: bool = False


def parse_options(given: Mapping[str, Any]) -> Options:
    known = [field.name for field in fields(Options)]
    for name, value in given.items():
        if name not in known:
            raise Error(f"Tegula has no option {name!r}; its options are {', '.join(known)}")
        if not isinstance(value, bool):
            raise Error(f"the option {name!r} must be True or False, got {value!r}")
    return Options(**given)

"""Prints docs/reference/operators.md, from the importer's table and the onnx package's schemas."""

import re
from collections.abc import Iterator
from pathlib import Path

from onnx import defs

TABLE = Path(__file__).resolve().parents[1] / "src/frontends/onnx/operators.def"
OLDEST_OPSET = 7
ENTRY = re.compile(r"^TEGULA_(?P<domain>MICROSOFT_|OWN_|)OPERATOR\((?P<row>[^)]*)\)", re.M)

PAGE = """# Operators

These are the operators that [a model](onnx.md) may hold; that page has their limits. An attribute that is not listed is
refused. `python scripts/list_operators.py > docs/reference/operators.md` makes this page.

## ONNX

Each has the meaning that it has in the model's opset.

| Operator | Opsets | Attributes, of all opsets |
|---|---|---|
{}

## com.microsoft

| Operator | Attributes |
|---|---|
{}

## tegula

`Log2` and `Log10` are exact for a power of their base. The dropout, and a backward operator for each of the others, are
for [training](../how-to/training.md).

| Operator | Attributes |
|---|---|
{}"""


def entries() -> Iterator[tuple[str, str, str]]:
    """Each operator's domain as the table's macro spells it, its name, and its attributes."""
    for entry in ENTRY.finditer(TABLE.read_text()):
        name, *attributes = re.findall(r"\w+", entry["row"])
        yield entry["domain"], name, ", ".join(f"`{attribute}`" for attribute in attributes)


def opsets(name: str) -> str:
    versions = [schema for schema in defs.get_all_schemas_with_history() if (schema.domain, schema.name) == ("", name)]
    if not versions:
        return "any: ONNX Runtime defines it"
    first = max(min(schema.since_version for schema in versions), OLDEST_OPSET)
    newest = max(versions, key=lambda schema: schema.since_version)
    return f"{first} to {newest.since_version - 1}" if newest.deprecated else f"from {first}"


def main() -> None:
    table = sorted(entries())
    standard = [f"| {name} | {opsets(name)} | {attributes} |" for domain, name, attributes in table if not domain]
    others = [
        "\n".join(f"| {name} | {attributes} |" for domain, name, attributes in table if domain == wanted)
        for wanted in ("MICROSOFT_", "OWN_")
    ]
    print(PAGE.format("\n".join(standard), *others))


if __name__ == "__main__":
    main()

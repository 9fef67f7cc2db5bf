"""import-linter holds the layers of import statements. This holds those made from a string."""

import ast
import tomllib
from pathlib import Path

from bench.identity import OUR_PACKAGES, ROOT

CONTRACTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"][
    "contracts"
]
FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for package in OUR_PACKAGES
    for file in Path(ROOT, package).rglob("*.py")
}


def place(module, contract):
    """The module's level from the top and its layer's name, or None if it is in no layer."""
    prefix = "".join(f"{name}." for name in contract.get("containers", []))
    for level, names in enumerate(contract["layers"]):
        for name in names.split(" | "):
            if f"{module}.".startswith(f"{prefix}{name}."):
                return level, name
    return None


def breaks_a_layer(importer, imported):
    for contract in (each for each in CONTRACTS if each["type"] == "layers"):
        own, other = place(importer, contract), place(imported, contract)
        if own and other and own != other and other[0] <= own[0]:
            return True
    return False


def test_no_string_names_a_module_against_the_layers():
    named = {
        (module, node.value)
        for module, file in FILES.items()
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Constant) and node.value in FILES and "." in node.value
    }
    assert ("bench.running.sandbox", "bench.running.server") in named
    assert breaks_a_layer("bench.planning.catalog", "bench.audit.run")
    assert breaks_a_layer("attacks.dense", "attacks.rewinding")
    assert [pair for pair in named if breaks_a_layer(*pair)] == []

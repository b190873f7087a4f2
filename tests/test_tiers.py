"""Imports point one way, as the table in docs/architecture.md has them."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_module_imports_only_from_its_own_tier_and_those_above():
    table = (ROOT / "docs/architecture.md").read_text().split("## Tiers")[1].split("\n## ")[0]
    rows = [re.findall(r"`(\w+)`", line.split("|")[2]) for line in table.splitlines() if line.startswith("| ")]
    tiers = {module: tier for tier, modules in enumerate(rows) for module in modules}
    for path in (ROOT / "cudascale").rglob("*.py"):
        own = Path(path.relative_to(ROOT / "cudascale").parts[0]).stem
        if own.startswith("__"):
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "cudascale":
                for used in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert tiers.get(used, 0) <= tiers[own], f"{path} imports {used}"

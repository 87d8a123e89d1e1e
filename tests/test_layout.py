import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "widthtune"
RANKS = {
    "saturation": 1,
    "models": 1,
    "data": 1,
    "training": 2,
    "forecast": 3,
    "trained": 4,
    "search": 5,
    "report": 6,
    "cli": 7,
}


@pytest.mark.parametrize("package", RANKS)
def test_imports_point_one_way(package):
    """Display methods import `report` when called, so only the top level of a file counts."""
    for path in (PACKAGE / package).glob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ImportFrom):
                top, _, rest = node.module.partition(".")
                other = rest.partition(".")[0]
                if top == "widthtune" and other != package:
                    assert RANKS.get(other, 0) < RANKS[package], (path, node.module)
                assert top != "rich" or RANKS[package] >= RANKS["report"], path

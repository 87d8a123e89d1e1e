import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "widthtune"
DISPLAY = ("__str__", "_repr_html_", "save_html", "save_plots")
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
    """The one exception: a display method may import `report` when it is called."""
    for path in (PACKAGE / package).rglob("*.py"):
        tree = ast.parse(path.read_text())
        methods = (n for n in ast.walk(tree) if getattr(n, "name", None) in DISPLAY)
        excused = {node for method in methods for node in ast.walk(method)}
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                top, _, rest = node.module.partition(".")
                other = rest.partition(".")[0]
                if node in excused and other == "report":
                    continue
                if top == "widthtune" and other != package:
                    assert RANKS.get(other, 0) < RANKS[package], (path, node.module)
                assert top != "rich" or RANKS[package] >= RANKS["report"], path

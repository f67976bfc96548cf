"""docs/guides/troubleshooting.md quotes only messages that qdeck prints."""

import ast
import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PACKAGES = [*CHECKOUT.glob("*/qdeck_*"), CHECKOUT / "daemon/qdeck"]


def texts_in(path):
    """A shell script whole, or each string in a module, with a … for each value that is filled in."""
    if path.suffix == ".sh":
        yield path.read_text().replace("%s", "…")
        return
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_each_quoted_message_is_in_the_source():
    quoted = re.findall(r"^> (.*)", (CHECKOUT / "docs/guides/troubleshooting.md").read_text(), re.MULTILINE)
    files = [path for package in PACKAGES for pattern in ("*.py", "*.sh") for path in package.rglob(pattern)]
    source = "\n".join(text for path in files for text in texts_in(path))
    assert quoted
    assert [message for message in quoted if message not in source] == []

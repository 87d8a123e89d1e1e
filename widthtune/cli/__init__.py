"""The `widthtune` command."""

from widthtune.allocator import keep_freed_memory
from widthtune.cli.commands import app


def main() -> None:
    keep_freed_memory()
    app(prog_name="widthtune")

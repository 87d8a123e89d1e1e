"""The `widthtune` command."""

from widthtune.cli.commands import app


def main() -> None:
    app(prog_name="widthtune")

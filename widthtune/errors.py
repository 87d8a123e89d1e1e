"""The one exception that widthtune raises on purpose."""


class WidthtuneError(Exception):
    """Something that the user can mend. The message names the cause and the remedy."""


def first_line(error: BaseException) -> str:
    """A foreign exception, short enough to quote inside a message."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".")[:200] if lines else type(error).__name__

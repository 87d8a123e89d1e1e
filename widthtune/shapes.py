"""The size of an input: a whole number for a square, or height and width."""

Size = int | tuple[int, int]


def height_width(size: Size) -> tuple[int, int]:
    return (size[0], size[1]) if isinstance(size, tuple | list) else (size, size)


def compact(size: Size) -> Size:
    """A square as a whole number, so that each size has one spelling in keys and files."""
    height, width = height_width(size)
    return height if height == width else (height, width)

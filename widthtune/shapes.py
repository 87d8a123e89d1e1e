"""The size of an input: a whole number for a square, or height and width."""

from collections.abc import Iterable
from math import sqrt

Size = int | tuple[int, int]

SMALLEST, LARGEST = 8, 2048  # of a side
STRIDE = 16  # a vision transformer's patch, and the stride of a ResNet's third stage
MOST_STRETCH = 1.25  # rounding the sides of a smaller input changes its shape a little


def height_width(size: Size) -> tuple[int, int]:
    return (size[0], size[1]) if isinstance(size, tuple | list) else (size, size)


def compact(size: Size) -> Size:
    """A square as a whole number, so that each size has one spelling in keys and files."""
    height, width = height_width(size)
    return height if height == width else (height, width)


def allowed(size: Size) -> bool:
    return all(SMALLEST <= side <= LARGEST for side in height_width(size))


def size_text(size: Size) -> str:
    """As it is typed."""
    height, width = height_width(size)
    return f"{height}" if height == width else f"{height}x{width}"


def side_of(size: Size) -> float:
    """Of a square with as many pixels. Sizes of one shape are ordered and compared by it."""
    height, width = height_width(size)
    return height if height == width else sqrt(height * width)


def aspect_of(size: Size) -> float:
    height, width = height_width(size)
    return width / height


def same_shape(size: Size, other: Size) -> bool:
    stretch = aspect_of(size) / aspect_of(other)
    return max(stretch, 1 / stretch) <= MOST_STRETCH


def scaled(size: Size, factor: float) -> Size:
    height, width = height_width(size)
    return compact((int(height * factor), int(width * factor)))


def shaped(side: float, aspect: float) -> Size:
    """An input about as large as a square of `side`, and `aspect` times as wide as it is high.

    >>> shaped(100, 1), shaped(90, 8), shaped(224, 9 / 16), shaped(32, 500)
    (100, (32, 256), (288, 160), (16, 2048))
    """
    if aspect == 1:
        return int(side)
    ratio = min(max(aspect, 1 / aspect), LARGEST / STRIDE)
    strides = min(round(side / sqrt(ratio) / STRIDE), int(LARGEST / ratio / STRIDE))
    short = STRIDE * max(1, strides)
    step = STRIDE if short * ratio >= 4 * STRIDE else STRIDE // 2
    long = step * round(short * ratio / step)
    return compact((short, long) if aspect > 1 else (long, short))


def up_to(top: Size, sides: Iterable[float], aspect: float, step: float = 1) -> list[Size]:
    """An input for each of `sides` that lies a `step` or more below `top`, then that itself."""
    sizes = {shaped(side, aspect) for side in sides}
    lower = (size for size in sizes if step * side_of(size) < side_of(top))
    return [*sorted((size for size in lower if same_shape(size, top)), key=side_of), top]

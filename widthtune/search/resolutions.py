"""The shape of a search's inputs, and their sizes by default."""

from math import sqrt

from widthtune.data.survey import Survey
from widthtune.errors import WidthtuneError
from widthtune.models.catalogue import USUAL_RESOLUTION, Family
from widthtune.settings import Offer
from widthtune.shapes import STRIDE, Size, aspect_of, same_shape, shaped, side_of, size_text, up_to

LOWEST_RESOLUTION = 32


def aspect_for(family: Family, offer: Offer, survey: Survey, several: bool) -> float:
    """That of the offer; or of trained weights, or a factory's own rectangle; or of the images."""
    own, listed = family.resolution, offer.resolutions
    if not listed:
        keeps = family.trained or (isinstance(own, tuple) and not several)
        return aspect_of(own) if keeps else survey.aspect
    if family.trained and family.known_resolution and not same_shape(listed[-1], own):
        raise WidthtuneError(
            f"Your model takes {size_text(own)} px, and can't be compared with inputs of another "
            f"shape, such as {size_text(listed[-1])}. Give --resolutions of its own shape, or "
            "first train it on the new one with --checkpoint and --resolution."
        )
    return aspect_of(listed[-1])


def in_shape(own: Size, aspect: float) -> Size:
    """A model's own resolution, or as many pixels in this shape."""
    fits = same_shape(own, shaped(USUAL_RESOLUTION, aspect))
    return own if fits else shaped(side_of(own), aspect)


def default_resolutions(own: Size, aspect: float = 1) -> list[Size]:
    """Doublings from 32 px, or for rectangles from a short side of 16, then the model's own.

    >>> default_resolutions(224), default_resolutions(288), default_resolutions(28)
    ([32, 64, 128, 224], [32, 64, 128, 288], [28])
    >>> default_resolutions((80, 640), 8)
    [(16, 128), (32, 256), (64, 512), (80, 640)]
    """
    if aspect != 1:
        sides = ((STRIDE << power) * sqrt(max(aspect, 1 / aspect)) for power in range(8))
        return up_to(own, (side for side in sides if 1.2 * side > LOWEST_RESOLUTION), aspect, 1.2)
    doublings = (LOWEST_RESOLUTION << power for power in range(7))
    return up_to(own, doublings, aspect, 1.4)

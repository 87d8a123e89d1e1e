"""Lay one thumbnail over another, and see whether their details agree."""

from functools import cache

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor
from torch.nn import functional

STEPS = 2
NOISE = 1.0  # detail fainter than this many grey levels counts for little
SAME_SHADE = 6  # grey levels
_STILL = torch.from_numpy(np.eye(2, 3, dtype=np.float32))
_LUMA = np.array([0.3, 0.59, 0.11], np.float32)


def grey(thumbnails: np.ndarray) -> np.ndarray:
    return (thumbnails.reshape(-1, 3) @ _LUMA).reshape(thumbnails.shape[:-1])


@cache
def _blur(side: int, sigma: float, stride: int) -> Tensor:
    matrix = gaussian_filter1d(np.eye(side, dtype=np.float32), sigma, axis=0, mode="nearest")
    return torch.from_numpy(matrix).T.unflatten(1, (-1, stride)).mean(2)


def _blurred(images: Tensor, sigma: float, stride: int = 1) -> Tensor:
    matrix = _blur(images.shape[-1], sigma, stride)
    return ((images @ matrix).mT @ matrix).mT


@cache
def _places(side: int) -> Tensor:
    """3 × pixels: x and y, from -1 to 1 across the image, and ones."""
    line = (np.arange(side, dtype=np.float32) + 0.5) * 2 / side - 1
    x, y = np.meshgrid(line, line)
    return torch.from_numpy(np.stack([x, y, np.ones_like(x)])).flatten(1)


def _moved(images: Tensor, motion: Tensor) -> tuple[Tensor, Tensor]:
    """The images, and True where they still show something."""
    side = images.shape[-1]
    grid = (motion @ _places(side)).unflatten(2, (side, side))
    moved = functional.grid_sample(
        images[:, None], grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=False
    )
    return moved[:, 0], torch.maximum(grid[:, 0].abs(), grid[:, 1].abs()) < 1 - 0.5 / side


def _coarse(images: Tensor) -> Tensor:
    small = _blurred(images, 1.5, 2)
    return (small - small.mean((1, 2), keepdim=True)) / (small.std((1, 2), keepdim=True) + 1)


def _align(first: Tensor, second: Tensor) -> Tensor:
    """The affine motion that takes `second` onto `first`, by Lucas and Kanade's method."""
    first, second = _coarse(first), _coarse(second)
    places, shades = _places(first.shape[-1]), first.flatten(1)[:, None]
    slopes = torch.gradient(first, spacing=2 / first.shape[-1], dim=(2, 1))
    terms = [slope.flatten(1)[:, None] * places for slope in slopes]
    basis = torch.cat([*terms, shades, torch.ones_like(shades)], 1)  # brightness may differ too
    weighted = basis * (1 - places[:2] ** 2).prod(0) ** 2  # the edges may show other things
    solver = torch.linalg.inv(weighted @ basis.mT + places.new_ones(8).diag())[:, :6] @ weighted
    motion = _STILL.repeat(len(first), 1, 1)
    for _ in range(STEPS):
        moved, inside = _moved(second, motion)
        change = ((moved - first) * inside).flatten(1)[:, None] @ solver.mT
        motion -= change.view(-1, 2, 3)
    return motion


def _detail(images: Tensor) -> Tensor:
    """Fine detail, at a strength of about 1 wherever there is any."""
    fine = _blurred(images, 0.7) - _blurred(images, 1.5)
    return fine * (_blurred(fine * fine, 1.5) + NOISE**2).rsqrt()


def _plain(images: Tensor) -> Tensor:
    border = torch.cat([images[:, [0, -1]], images.mT[:, [0, -1]]], 1).flatten(1).median(1).values
    return ((images - border[:, None, None]).abs() < SAME_SHADE).float().mean((1, 2))


def match(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of grey thumbnails: the correlation of their fine detail once they are
    aligned, and the share of their pixels that are plain background.
    """
    with torch.autocast("cpu", enabled=False):
        one, other = torch.from_numpy(first), torch.from_numpy(second)
        moved, inside = _moved(other, _align(one, other))
        a, b = _detail(one) * inside, _detail(moved) * inside
        detail = 2 * (a * b).sum((1, 2)) / ((a * a + b * b).sum((1, 2)) + 1)
        return detail.numpy(), torch.minimum(_plain(one), _plain(other)).numpy()

"""Find near copies: propose pairs by their outlines, then compare each pair's details.

Objects on a plain background, such as trousers or digits, agree in nearly all of their detail
without being copies. So such a pair counts only if it is all but identical, or if it is not
part of a crowd of lookalikes.
"""

from enum import IntEnum

import numpy as np

from widthtune.data.cache import read_rows
from widthtune.data.groups import connected
from widthtune.data.matching import grey, match
from widthtune.data.neighbours import nearest_pairs
from widthtune.data.outlines import POSES, mirror_parts, outlines, posed, poseless, similarities
from widthtune.progress import Progress

TREES = 12
ROUNDS = 4
MANY = 20_000  # past this, so many outlines agree by chance that only the closer are compared
LOOSE_OUTLINE, SIMILAR_OUTLINE, CLOSE_OUTLINE, SAME_OUTLINE = 0.65, 0.78, 0.95, 0.998
SIMILAR_DETAIL, COPIED_DETAIL, SAME_DETAIL = 0.7, 0.78, 0.9
PARTLY_PLAIN, MOSTLY_PLAIN = 0.2, 0.5
MOST_BRIGHTENING = 1.6
CROWD = 24
_CHUNK = 128


class Link(IntEnum):
    NONE = 0
    LOOKALIKE = 1
    MOSTLY_PLAIN_COPY = 2
    PARTLY_PLAIN_COPY = 3
    COPY = 4


def near_copies(thumbnails: np.ndarray, fingerprints: np.ndarray, progress: Progress) -> np.ndarray:
    """For each image, a number that it shares with its copies, and with theirs."""
    # In the order of their content, so that names and the order of the files play no part.
    _, rows, places = np.unique(fingerprints, return_index=True, return_inverse=True)
    found, colours = (part[rows] for part in _describe(thumbnails))
    count, pairs, links = len(rows), np.zeros((2, 0), np.int64), np.zeros(0, np.int64)
    groups = searched = np.arange(count)
    least = SIMILAR_OUTLINE if count > MANY else LOOSE_OUTLINE
    # An image's nearest few may all be its closest copies, so those that were joined look again.
    for _ in range(ROUNDS):
        fresh = searched[_proposed(found[searched], groups[searched], least)]
        codes = np.setdiff1d(fresh.min(0) * count + fresh.max(0), pairs[0] * count + pairs[1])
        fresh, scores, tinted = _plausible(np.stack(np.divmod(codes, count)), found, colours, least)
        judged = [links]
        for start in range(0, len(scores), _CHUNK):
            part = slice(start, start + _CHUNK)
            judged.append(_judge(thumbnails, rows[fresh[:, part]], scores[part], tinted[part]))
            progress("Comparing images", min(part.stop, len(scores)), len(scores))
        pairs, links = np.hstack([pairs, fresh]), np.concatenate(judged)
        before, groups = groups, _groups(count, pairs, links)
        searched = np.flatnonzero(np.bincount(groups)[groups] > np.bincount(before)[before])
        if not len(searched):
            break
    return groups[places]


def _groups(count: int, pairs: np.ndarray, links: np.ndarray) -> np.ndarray:
    crowds = connected(count, *pairs[:, links >= Link.LOOKALIKE])
    # A crowd is of many things. The frames of one video, or one object's copies, count once.
    things = connected(count, *pairs[:, links >= Link.PARTLY_PLAIN_COPY])
    crowded = np.bincount(crowds[np.unique(things, return_index=True)[1]]) > CROWD
    in_crowd = crowded.take(crowds).take(pairs[0])  # mypy takes minutes over nested indexes
    needed = np.where(in_crowd, Link.COPY, Link.MOSTLY_PLAIN_COPY)
    return connected(count, *pairs[:, links >= needed])


def _describe(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's outline and mean colour."""
    found, colours = [], []
    for rows in np.array_split(np.arange(len(thumbnails)), 1 + len(thumbnails) // _CHUNK):
        chunk = read_rows(thumbnails, rows).astype(np.float32)
        found.append(outlines(grey(chunk)))
        colours.append(chunk.mean(1).mean(1))
    return np.concatenate(found), np.concatenate(colours)


def _proposed(found: np.ndarray, groups: np.ndarray, least: float) -> np.ndarray:
    """Pairs that are similar as they are or mirrored, or next to equal in another pose."""
    upright = nearest_pairs(*mirror_parts(found), groups, least, TREES)
    return np.hstack([upright, nearest_pairs(poseless(found), None, groups, CLOSE_OUTLINE, 2)])


def _plausible(
    pairs: np.ndarray, found: np.ndarray, colours: np.ndarray, least: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs worth comparing, their similarity in each pose, and if colours differ."""
    parts = np.array_split(pairs, 1 + pairs.shape[1] // _CHUNK, axis=1)
    scores = np.concatenate([similarities(*found[part]) for part in parts])
    shades = colours[pairs].mean(2) + 16  # near black, any change is a large ratio
    tints = colours[pairs] + 16 - shades[..., None]
    tinted = np.abs(tints[0] - tints[1]).max(1) > 3 + np.abs(tints).max((0, 2)) / 3
    kept = scores.max(1) > np.where(tinted, CLOSE_OUTLINE, least)
    kept &= shades.max(0) < MOST_BRIGHTENING * shades.min(0)
    return pairs[:, kept], scores[kept], tinted[kept]


def _judge(
    thumbnails: np.ndarray, rows: np.ndarray, scores: np.ndarray, tinted: np.ndarray
) -> np.ndarray:
    (first, second), poses = grey(read_rows(thumbnails, rows)), scores.argmax(1)
    for pose in range(1, POSES):
        second[poses == pose] = posed(second[poses == pose], pose)
    detail, plain = match(first, second)
    copied = detail > np.interp(plain, (PARTLY_PLAIN, MOSTLY_PLAIN), (COPIED_DETAIL, SAME_DETAIL))
    kinds = [
        (Link.COPY, copied & (plain < PARTLY_PLAIN)),
        (Link.COPY, copied & ~tinted & (scores.max(1) > SAME_OUTLINE)),
        (Link.PARTLY_PLAIN_COPY, copied & ~tinted & (plain < MOSTLY_PLAIN)),
        (Link.MOSTLY_PLAIN_COPY, copied & ~tinted),
        (Link.LOOKALIKE, detail > SIMILAR_DETAIL),
    ]
    return np.max([link * holds for link, holds in kinds], axis=0)

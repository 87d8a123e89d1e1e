"""Segmentation masks that lie among the images.

A name alone proves nothing, as `mask` and `no_mask` may be classes. A mask also has an image that
it belongs to, and few colours.
"""

import re
from collections import defaultdict
from pathlib import Path

from PIL import Image

from widthtune.data.listing import Listing, folder_of, last_part, lineage, stem_of
from widthtune.data.words import is_storage, words

_WORD = r"(?:mask|seg|segmentation|gt|groundtruth|label|annotation|anno|trimap|matte)s?"
_MASK = re.compile(_WORD)
_SUFFIX = re.compile(r"(?P<image>.+)[_. -](?P<mark>[a-z]+)[_-]?\d*")
_PREFIX = re.compile(rf"(?P<mark>{_WORD})[_. -]?(?P<image>.+)")
_IMAGE_MARK = re.compile(r"^(?:image|img)[_. -]?|[_. -](?:image|img|sat|rgb)$")
_SAMPLE = 3

Pairs = list[tuple[str, str]]  # what may be a mask, and its image


def find_masks(listing: Listing) -> set[str]:
    stems = {folder: _by_stem(images) for folder, images in listing.folders.items()}
    return _by_file_name(listing, stems) | _by_folder(listing, stems)


def look_like_masks(root: Path, pairs: Pairs) -> bool:
    """Whether the first of each pair is a few plain areas and the second is not."""
    sample = pairs[:: len(pairs) // _SAMPLE + 1]
    return bool(sample) and all(_is_plain(root / a) and not _is_plain(root / b) for a, b in sample)


def _is_plain(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            colours = image.resize((32, 32), Image.Resampling.NEAREST).getcolors(32 * 32) or []
    except Exception:  # Pillow raises many kinds; the file is listed when it is decoded
        return False
    return sum(sorted(count for count, _ in colours)[-12:]) > 0.9 * 32 * 32


def _by_stem(images: list[str]) -> dict[str, str]:
    return {_IMAGE_MARK.sub("", stem_of(image).lower()): image for image in images}


def _marked(name: str) -> re.Match[str] | None:
    stem = stem_of(name).lower()
    return _PREFIX.fullmatch(stem) or _SUFFIX.fullmatch(stem)


def _image_of(name: str, stems: dict[str, str]) -> str | None:
    marked = _marked(name)
    stem = marked["image"] if marked and _MASK.fullmatch(marked["mark"]) else stem_of(name).lower()
    return stems.get(_IMAGE_MARK.sub("", stem))


def _by_file_name(listing: Listing, stems: dict[str, dict[str, str]]) -> set[str]:
    """`x_mask.png`, `mask_x.png` or `x.png` beside `x.jpg`."""
    by_mark: dict[str, Pairs] = defaultdict(list)
    for folder, names in listing.folders.items():
        here = stems[folder]
        for name in names:
            marked = _marked(name)
            image = marked and here.get(_IMAGE_MARK.sub("", marked["image"]))
            if marked and image and image != name:
                by_mark[marked["mark"]].append((name, image))
            elif len(here) < len(names) and (image := _image_of(name, here)) and image != name:
                by_mark[Path(name).suffix].append((name, image))
                by_mark[Path(image).suffix].append((image, name))
    return {
        mask
        for mark, pairs in by_mark.items()
        if _MASK.fullmatch(mark) or look_like_masks(listing.root, pairs)
        for mask, _ in pairs
    }


def _by_folder(listing: Listing, stems: dict[str, dict[str, str]]) -> set[str]:
    """`masks/` beside `images/`, below the images, or anywhere else."""
    folders = {outer for folder in listing.folders for outer in lineage(folder)}
    named = {f for f in folders if any(map(_MASK.fullmatch, words(last_part(f))))}
    with_storage = {folder_of(f) for f in folders - named if is_storage(last_part(f))}
    candidates: dict[str, list[str]] = defaultdict(list)
    elsewhere: dict[str, str] = {}
    for folder, names in listing.folders.items():
        for outer in lineage(folder):
            if outer in named or (outer == folder and folder_of(folder) in stems):
                candidates[outer] += names
        if named and named.isdisjoint(lineage(folder)):
            elsewhere |= stems[folder]

    def paired(names: list[str], images: dict[str, str]) -> Pairs:
        pairs = [(name, image) for name in names if (image := _image_of(name, images))]
        return pairs if len(pairs) > len(names) / 2 else []

    masks = set()
    for folder, names in candidates.items():
        above = paired(names, stems.get(folder_of(folder), {}))
        if folder not in named:
            found = look_like_masks(listing.root, above)
        else:
            found = (
                bool(above)
                or folder_of(folder) in with_storage
                or look_like_masks(listing.root, paired(names, elsewhere))
            )
        if found:
            masks.update(names)
    return masks

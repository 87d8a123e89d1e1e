"""From a table's cell to the image that it names."""

import os
import posixpath
from collections import defaultdict
from unicodedata import normalize

from widthtune.data.listing import Listing, is_image
from widthtune.data.words import plain_split


def _key(text: str) -> str:
    return (text if text.isascii() else normalize("NFC", text)).casefold()


class Finder:
    """Finds an image by any ending of its path, in any letter case, with or without extension."""

    def __init__(self, listing: Listing, masks: set[str]) -> None:
        self.listing, self.masks = listing, masks
        self._exact = set(listing.images)
        self._folders = {_key(part) for folder in listing.folders for part in folder.split("/")}
        self._depth = max((folder.count("/") + 2 for folder in listing.folders), default=1)
        self._endings: dict[tuple[int, bool], dict[str, list[str]]] = {}

    def __call__(self, cell: str, home: str) -> list[str]:
        """`home` is the table's folder, with a final `/` unless it is the root."""
        if (near := home + cell) in self._exact:
            return [near]
        cell, extension = cell.replace("\\", "/"), is_image(cell)
        if "/" not in cell:
            return self._ending(_key(cell), 1, extension)
        if extension and os.path.isfile(path := os.path.join(self.listing.root, home, cell)):  # noqa: PTH113, PTH118
            inside = os.path.normpath(path).removeprefix(f"{self.listing.root}{os.sep}")
            return [inside.replace(os.sep, "/")]
        parts = posixpath.normpath(_key(cell)).split("/")
        longest = min(len(parts), self._depth)
        for count in range(longest, 0, -1) if extension else [len(parts)]:
            if found := self._ending("/".join(parts[-count:]), count, extension):
                # A missing `test/1.jpg` is not `train/1.jpg`.
                dropped = parts[-count - 1] if count < len(parts) else ""
                other = dropped and (dropped in self._folders or plain_split(dropped))
                return [f for f in found if f.count("/") < count] if other else found
        return []

    def _ending(self, key: str, parts: int, extension: bool) -> list[str]:
        if (parts, extension) not in self._endings:
            index = self._endings[parts, extension] = defaultdict(list)
            for image in sorted(self.listing.images, key=self.masks.__contains__):
                ending = "/".join(_key(image).split("/")[-parts:])
                found = index[ending if extension else ending.rpartition(".")[0]]
                if not found or image not in self.masks:
                    found.append(image)
        return self._endings[parts, extension].get(key, [])

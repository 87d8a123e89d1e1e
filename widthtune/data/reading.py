"""What was made of a folder's files, and from that a source that accounts for every one."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from widthtune.data.listing import Listing, folder_of, is_image, lineage
from widthtune.data.source import NO_VALUES, Item, Kind, SkippedFile, Source, Values
from widthtune.data.words import HELD_OUT
from widthtune.errors import some

NO_SPLIT = "none"
MASK = "a mask of another image"
UNREAD_KIND = "not a kind of image that is read"
_NO_PICTURES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".md", ".yaml", ".yml")


@dataclass(frozen=True)
class Reading:
    """Files go by their names in `listing`."""

    listing: Listing
    labels: dict[str, str]  # in the order of the items
    splits: dict[str, str]  # a file that is not here is for training
    groups: dict[str, str] = field(default_factory=dict)
    skipped: Sequence[SkippedFile] = ()
    notes: Sequence[str] = ()
    otherwise: str = "not in a class folder"  # why any other image is left out
    target: Kind = "class"
    names: Sequence[str] = ()  # of the tags or numbers
    values: dict[str, Values] = field(default_factory=dict)

    def files(self, split: str) -> list[str]:
        return [file for file in self.labels if self.splits.get(file, "train") == split]

    def held_out(self) -> tuple[str, list[str]]:
        """The split that validates, and its files."""
        present = set(self.splits.values())
        found = ((split, self.files(split)) for split in HELD_OUT if split in present)
        return next(((split, files) for split, files in found if files), ("", []))

    def paths(self, files: Iterable[str]) -> list[str]:
        root = f"{self.listing.root}{os.sep}"
        # A table may name a file outside the folder, which then goes by its whole path.
        return [f if os.path.isabs(f) else root + f.replace("/", os.sep) for f in files]  # noqa: PTH117

    def items(self, files: list[str]) -> list[Item]:
        return [
            Item(
                file,
                self.labels[file],
                partial(str, path),
                partial(_stamp, path),
                self.groups.get(file),
                self.values.get(file, NO_VALUES),
            )
            for file, path in zip(files, self.paths(files), strict=True)
        ]


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return path
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def assemble(name: str, data: Reading, separate: Reading | None = None) -> Source:
    """`separate` is what the user gave as the validation images."""
    train, (split, val) = data.files("train"), data.held_out()
    if not train:  # held-out images alone are all the data that there is
        train, split, val = list(data.labels), "", []
    notes = [*data.notes, *(separate.notes if separate else ())]
    if separate:
        val = separate.held_out()[1] or list(separate.labels)
    elif val and split != "val":
        notes.append(f"There is no validation split, so {split} serves as one.")
    if not separate and not val:
        notes += [
            f"The {split} split has no labels, so it can't validate."
            for split in HELD_OUT
            if split in data.splits.values()
        ]
    other = separate or data
    used = {*data.paths(train), *other.paths(val)}
    skipped: list[SkippedFile] = []
    untouched: list[str] = []
    for reading in (data, separate) if separate else (data,):
        listed = {file.name for file in skipped} if reading.listing == data.listing else set()
        files, places = _left_out(reading, used)
        skipped += [file for file in files if file.name not in listed]
        untouched += places
    if untouched:
        notes.append(f"Left untouched: {some(dict.fromkeys(untouched), 20)}.")
    items, notes = (data.items(train), other.items(val)), list(dict.fromkeys(notes))
    return Source(name, *items, skipped, notes, data.names, target=data.target)


def _left_out(reading: Reading, used: set[str]) -> tuple[list[SkippedFile], list[str]]:
    """Files that are not used; a whole folder or split of them goes by its name."""
    everything = [*reading.listing.images, *reading.listing.others]
    taken = {
        f for f, path in zip(everything, reading.paths(everything), strict=True) if path in used
    }
    skipped = [file for file in reading.skipped if file.name not in taken]
    listed = {file.name for file in skipped}
    holding = set(map(folder_of, taken))
    in_use = {outer for folder in holding for outer in lineage(folder)}
    unused_folder = {
        folder: next((outer for outer in lineage(folder) if outer not in in_use), None)
        for folder in set(map(folder_of, everything))
    }
    folders, splits = [], Counter[str]()
    for file in everything:
        if file in taken or file in listed or file.lower().endswith(_NO_PICTURES):
            continue
        if outer := unused_folder[folder_of(file)]:
            folders.append(outer)
        elif reading.splits.get(file) in HELD_OUT:
            splits[reading.splits[file]] += 1
        elif reading.splits.get(file) == NO_SPLIT:
            skipped.append(SkippedFile(file, "in no split"))
        elif is_image(file):
            skipped.append(SkippedFile(file, reading.otherwise))
        elif folder_of(file) in holding:
            skipped.append(SkippedFile(file, UNREAD_KIND))
    counted = [f"the {split} split ({count:,})" for split, count in splits.items()]
    return skipped, [*dict.fromkeys(folders), *counted]


def unread(files: Iterable[str]) -> list[str]:
    """Those of the files that may be pictures of a kind that is not read."""
    return [file for file in files if not file.lower().endswith(_NO_PICTURES)]

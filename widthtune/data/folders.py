"""Find splits and classes in the names of folders that nobody tidied."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from widthtune.data.labels import UNLABELLED
from widthtune.data.listing import Listing, folder_of, last_part, lineage, stem_of
from widthtune.data.masks import look_like_masks
from widthtune.data.reading import MASK, NO_SPLIT, UNREAD_KIND, Reading, unread
from widthtune.data.source import FOLDER, SkippedFile
from widthtune.data.words import (
    HELD_OUT,
    THINGS,
    is_storage,
    plain_split,
    split_in,
    split_of,
    words,
)
from widthtune.errors import WidthtuneError, some

_REMEDY = "Put the images in one folder per class, or put a CSV file of their labels beside them."
_AS_THEY_ARE = f"pass --label {FOLDER}"


@dataclass(eq=False)
class _Folder:
    """A folder that has images somewhere below it."""

    path: str
    images: list[str] = field(default_factory=list)
    inside: list[_Folder] = field(default_factory=list)

    @property
    def name(self) -> str:
        return last_part(self.path)

    def walk(self) -> Iterator[str]:
        yield from self.images
        for folder in self.inside:
            yield from folder.walk()

    def unwrapped(self, classes: Collection[str] = ()) -> _Folder:
        """Step through folders that only hold another, as archives make them."""
        folder = self
        while len(folder.inside) == 1 and (inner := folder.inside[0]).inside:
            if inner.name.casefold() in classes:
                break
            folder = inner
        return folder


def _tree(listing: Listing, masks: set[str]) -> _Folder:
    folders = {"": _Folder("")}
    for path, images in listing.folders.items():
        if kept := [image for image in images if image not in masks]:
            for outer in lineage(path):
                if outer not in folders:
                    folders[outer] = _Folder(outer)
                    folders[folder_of(outer)].inside.append(folders[outer])
            folders[path].images = kept
    return folders[""]


def _names(folders: list[_Folder]) -> str:
    return some(folder.name for folder in folders)


def read_folders(listing: Listing, masks: set[str], name: str, as_they_are: bool) -> Reading:
    """With `as_they_are`, the user has said that doubtful folders are the classes."""
    return _Reader(listing, masks, name, as_they_are).read()


def group_folders(images: Collection[str]) -> dict[str, str]:
    """Folders such as `patient_07` or `video3` below the class are groups."""
    things: dict[str, str] = {}
    for folder in set(map(folder_of, images)):
        for part in folder.split("/")[1:]:
            if (said := words(part)) and said[0] in THINGS and said[-1].isdigit():
                things.setdefault(folder, part)
    return {image: things[folder_of(image)] for image in images if folder_of(image) in things}


class _Reader:
    def __init__(self, listing: Listing, masks: set[str], name: str, as_they_are: bool) -> None:
        self.listing, self.masks, self.name, self.as_they_are = listing, masks, name, as_they_are
        self.labels: dict[str, str] = {}
        self.splits: dict[str, str] = {}
        self.notes: list[str] = []
        self.skipped = [SkippedFile(image, MASK) for image in listing.images if image in masks]

    def read(self) -> Reading:
        top = _tree(self.listing, self.masks).unwrapped()
        if train := self._training_split(top):
            self.splits = dict.fromkeys(train.walk(), "train")
            classes = self._read_classes(train.unwrapped())
            self._read_held_out([f for f in top.inside if split_of(f.name) in HELD_OUT], classes)
        else:
            self._read_classes(top)
        labels = {i: self.labels[i] for i in self.listing.images if i in self.labels}
        return Reading(self.listing, labels, self.splits, skipped=self.skipped, notes=self.notes)

    def _where(self, folder: _Folder) -> Path:
        return self.listing.root / folder.path

    def _training_split(self, top: _Folder) -> _Folder | None:
        """A split holds class folders. A class that is called `train` holds images."""
        if _splits_are_inside(top.inside):
            return None
        named = [folder for folder in top.inside if split_of(folder.name)]
        train = [f for f in named if split_of(f.name) == "train" and f.inside]
        others = [folder for folder in top.inside if folder not in named]
        if not train:
            plain = {plain_split(folder.name) for folder in named} - {None}
            roles = [role for folder in top.inside if (role := split_in(folder.name))]
            split = len(plain) > 1 or (len(set(roles)) > 1 and len(roles) > len(top.inside) / 2)
            if split and not self.as_they_are:
                raise WidthtuneError(
                    f"{self.name} has splits ({_names(top.inside)}), but no training split with "
                    f"class folders. {_REMEDY} If those are the classes, {_AS_THEY_ARE}."
                )
            return None
        if len(others) > 1 and all(split_of(folder.name) == "train" for folder in named):
            if self.as_they_are or len(train[0].unwrapped().inside) < 2:
                return None
            raise WidthtuneError(
                f"In {self.name}, the classes may be {_names(top.inside)}: then {_AS_THEY_ARE}. "
                f"Or they are {_names(train[0].unwrapped().inside)}: then give "
                f"{self._where(train[0])} as --data."
            )
        self._check_one(train)
        return train[0]

    def _check_one(self, alike: list[_Folder]) -> None:
        if len(alike) > 1:
            raise WidthtuneError(
                f"{self.name} has both {alike[0].name} and {alike[1].name}. Name the training "
                "folder with --data and the validation folder with --val."
            )

    def _read_held_out(self, folders: list[_Folder], classes: set[str]) -> None:
        labelled = []
        for folder in folders:
            self.splits |= dict.fromkeys(folder.walk(), str(split_of(folder.name)))
            top = folder.unwrapped(classes)
            names = {inner.name.casefold() for inner in top.inside if not is_storage(inner.name)}
            if len(names) > 1 or any(inner.name.casefold() in classes for inner in top.inside):
                labelled.append(folder)
                self._label(top, top.inside)
        for split in HELD_OUT:
            if alike := [folder for folder in labelled if split_of(folder.name) == split]:
                self._check_one(alike)
                self._list_unread(alike[0].unwrapped(classes))
                break

    def _read_classes(self, top: _Folder) -> set[str]:
        """Label the training images, and give the names of the classes in lower case."""
        names = {folder.name.casefold() for folder in top.inside}
        # An unpacked copy or a test split may lie among the classes that it repeats.
        repeats = [f for f in top.inside if sum(i.name.casefold() in names for i in f.inside) > 1]
        classes = [folder for folder in top.inside if folder not in repeats]
        strays = [folder for folder in classes if _is_stray(folder.name)]
        if self.as_they_are or len(classes) - len(strays) < 2:
            strays = []
        classes = [folder for folder in classes if folder not in strays]
        if strays:
            self.notes.append(
                f"{_names(strays)} is taken for no class; if it is one, {_AS_THEY_ARE}."
            )
        names = {folder.name.casefold() for folder in classes}
        self._check_found(top, classes, self._list_unread(top))
        if not self.as_they_are:
            self._check_not_editions(classes)
            self._check_not_storage(classes)
        self._label(top, classes)
        if _splits_are_inside(classes):
            for folder in classes:
                roles = {inner: split_of(inner.name) for inner in folder.unwrapped().inside}
                rest = NO_SPLIT if "train" in roles.values() else "train"
                for inner, role in roles.items():
                    self.splits |= dict.fromkeys(inner.walk(), role or rest)
        self._read_held_out([f for f in repeats + strays if split_of(f.name) in HELD_OUT], names)
        return names

    def _label(self, top: _Folder, classes: list[_Folder]) -> None:
        self.skipped += [SkippedFile(image, "not in a class folder") for image in top.images]
        for folder in classes:
            self.labels |= dict.fromkeys(folder.walk(), folder.name)

    def _list_unread(self, top: _Folder) -> list[str]:
        """List files of other kinds in the folders of `top`; give those of folders with no more."""
        prefix = f"{top.path}/" if top.path else ""
        below = (f.removeprefix(prefix) for f in self.listing.others if f.startswith(prefix))
        files = [file for file in unread(below) if "/" in file]
        self.skipped += [SkippedFile(prefix + file, UNREAD_KIND) for file in files]
        classes = {folder.name for folder in top.inside}
        lost = [file for file in files if file.partition("/")[0] not in classes]
        if lost:
            folders = some(dict.fromkeys(file.partition("/")[0] for file in lost))
            self.notes.append(
                f"No class, as none of its files is an image that is read: {folders}."
            )
        return lost

    def _check_found(self, top: _Folder, classes: list[_Folder], lost: list[str]) -> None:
        if len(classes) > 1 or (classes and not lost and not is_storage(classes[0].name)):
            return
        if lost and not (classes and is_storage(classes[0].name)):
            raise WidthtuneError(
                f"{self.name} has fewer than two classes of images that can be read. Files such as "
                f"{lost[0]} are of another kind: convert them to PNG, JPEG or TIFF."
            )
        if not classes and not top.images:
            raise WidthtuneError(f"{self.name} has no images. {_REMEDY}")
        found = f"its images are all in {self._where(classes[0] if classes else top)}"
        if self.masks:
            places = some(sorted(set(map(folder_of, self.masks))), 3) or "the same folder"
            found += f", with masks in {places}, as for segmentation"
        raise WidthtuneError(f"{self.name} has no class folders: {found}. {_REMEDY}")

    def _check_not_editions(self, classes: list[_Folder]) -> None:
        """`color/` and `grayscale/` may each hold the same class folders."""
        inner = [list(_class_like(folder)) for folder in classes]
        holders = Counter(name for found in inner for name in {f.name.casefold() for f in found})
        shared = [f for found in inner for f in found if holders[f.name.casefold()] > 1]
        if len(holders) > 1 and _count(shared) > _count(classes) / 2:
            edition = next(f for f, found in zip(classes, inner, strict=True) if found)
            raise WidthtuneError(
                f"In {self.name}, {_names(classes)} hold folders of the same names: "
                f"{some(dict.fromkeys(folder.name for folder in shared))}. If the inner ones are "
                f"the classes, give one edition as --data, such as {self._where(edition)}. If the "
                f"outer ones are, {_AS_THEY_ARE}."
            )

    def _check_not_storage(self, classes: list[_Folder]) -> None:
        storage = [folder for folder in classes if is_storage(folder.name)]
        if len(classes) < 2 or not (storage or self._are_paired(classes)):
            return
        deeper = [folder for folder in storage if len(folder.inside) > 1]
        remedy = f"Give {self._where(deeper[0])} as --data." if deeper else _REMEDY
        raise WidthtuneError(
            f"The folders of {self.name} ({_names(classes)}) look like places where files are "
            f"kept, not like classes. {remedy} If they are the classes, {_AS_THEY_ARE}."
        )

    def _are_paired(self, classes: list[_Folder]) -> bool:
        """Whether one of a few folders holds a mask for each image of another."""
        stems = [{stem_of(i): i for i in folder.walk()} for folder in classes if len(classes) < 4]
        return any(
            look_like_masks(self.listing.root, [(a[stem], b[stem]) for stem in a])
            for a in stems
            for b in stems
            if a is not b and a.keys() == b.keys()
        )


def _is_stray(name: str) -> bool:
    """`test` or `unlabelled` among the classes. `valid` may be one, beside `invalid`."""
    held_out = plain_split(name) in HELD_OUT and name.casefold() not in ("valid", "dev")
    return held_out or name.casefold() in UNLABELLED


def _count(folders: list[_Folder]) -> int:
    return sum(1 for folder in folders for _ in folder.walk())


def _splits_are_inside(folders: list[_Folder]) -> bool:
    """As in `cat/train` and `cat/test`, where `train/train` is a class among vehicles."""

    def is_split(folder: _Folder) -> bool:
        names = [inner.name for inner in folder.unwrapped().inside]
        roles = set(map(split_of, names)) - {None}
        return any(map(plain_split, names)) or ("train" in roles and len(roles) > 1)

    others = [folder for folder in folders if not split_of(folder.name)]
    return bool(others) and all(
        sum(map(is_split, part)) > len(part) / 2 for part in (folders, others)
    )


def _class_like(folder: _Folder) -> Iterator[_Folder]:
    """The nearest folders inside that are no split, store or group."""
    for inner in folder.unwrapped().inside:
        if split_of(inner.name) or is_storage(inner.name):
            yield from _class_like(inner)
        elif "".join(words(inner.name)[:1]) not in THINGS:
            yield inner

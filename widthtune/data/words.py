"""What the name of a folder, a table or a column says."""

import re
from functools import lru_cache
from unicodedata import normalize

HELD_OUT = ("val", "test", "holdout")  # the first of these that has labels validates
_SPLITS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("holdout", "heldout"), "holdout"),
}
_COMPOUND = re.compile(r"(h[oe]ld|train|ground)[\W_]+(out|val|truth)(?![a-z])")
_FILLER = re.compile(r"(data)?set|data|images?|imgs|split|\d+")
_STORAGE = re.compile(
    r"((all|raw|jpe?g|png|train|val|test) ?)*(images?|imgs?|data|jpe?g|png)( \d+)?"
    r"|(.* (images?|imgs?) )?(part|batch|chunk|shard|fold) \d+"
)
LABEL_WORDS = ("label", "class", "category", "target", "species", "breed", "diagnosis")
# Things that are photographed more than once. Where a table has several, the first holds the rest.
THINGS = (
    *("patient", "subject", "participant", "person", "individual", "donor", "case", "lesion"),
    *("study", "specimen", "slide", "video", "clip", "group"),
)


def words(name: str) -> list[str]:
    """`PatientID` and `patient_id` are both `patient`, `id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", normalize("NFKC", name)).lower()
    return re.findall(r"[a-z]+|\d+", _COMPOUND.sub(r"\1\2", spaced))


def _telling(name: str) -> list[str]:
    return [word.removesuffix("set") for word in words(name) if not _FILLER.fullmatch(word)]


@lru_cache(4096)
def split_of(name: str) -> str | None:
    """`Training`, `seg_train` and `test set` name splits; `train station` does not."""
    return _SPLITS.get("".join(_telling(name)[-1:]))


def plain_split(name: str) -> str | None:
    """As `split_of`, but not for `blood_test`."""
    return _SPLITS.get(" ".join(_telling(name)))


def split_in(name: str) -> str | None:
    """The one split that is named anywhere, as in `val_annotations` or `trainlist01`."""
    bare = (re.sub(r"(list|labels?)$", "", word) for word in _telling(name))
    found = {_SPLITS[word] for word in bare if word in _SPLITS}
    return found.pop() if len(found) == 1 else None


def is_storage(name: str) -> bool:
    """`images` and `batch_2` say where files lie; `cat_images` says what they show."""
    return bool(_STORAGE.fullmatch(" ".join(words(name))))

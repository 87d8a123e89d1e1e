"""Which column says that several images show one thing."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from widthtune.data.labels import canonical, is_missing
from widthtune.data.source import NO_GROUP
from widthtune.data.tables.table import Column, Table
from widthtune.data.words import LABEL_WORDS, THINGS, words
from widthtune.errors import WidthtuneError

_IDS = ("id", "uid", "uuid")
_ENDINGS = (*_IDS, "no", "nr", "num", "number", "name", "code", "instanceuid")
# Without an id, `sequence` may be a kind of scan and `scene` a class.
_WITH_ID = ("sequence", "seq", "series", "session", "scene", "track", "exam", "scan")
_HEADINGS = [
    *(thing + ending for thing in THINGS for ending in ("", "s", *_ENDINGS)),
    *(thing + ending for thing in _WITH_ID for ending in _ENDINGS),
]

Located = tuple[Table, Sequence[str]]  # with each row's file


def is_id(heading: str) -> bool:
    *start, last = words(heading) or [""]
    return bool(start) and last in _IDS and not set(start) & set(LABEL_WORDS)


def rank(heading: str) -> int | None:
    """Lower for a heading that more surely names a group; None if it doesn't."""
    said = "".join(words(heading))
    if said in _HEADINGS:
        return _HEADINGS.index(said)
    return len(_HEADINGS) if is_id(heading) else None


def read_groups(
    tables: Sequence[Located], labels: Mapping[str, str], given: str | None, classes: bool
) -> tuple[dict[str, str], list[str]]:
    """Each file's group, and a note. Unless the labels are `classes`, a group may have its own."""
    ranks = {
        c.heading: r for t, _ in tables for c in t.columns if (r := rank(c.heading)) is not None
    }
    for heading in [given] if given else sorted(ranks, key=ranks.__getitem__):
        groups: dict[str, str] = {}
        for table, files in tables:
            if column := table.column(heading):
                groups |= _by_file(column, files, labels)
        of_class, of_group = defaultdict(set), defaultdict(set)
        for file, label in labels.items():
            of_class[label if classes else ""].add(groups.get(file, file))
            of_group[groups.get(file, file)].add(label)
        if len(of_group) == len(labels):
            if given:
                return {}, [f"No two images have the same {heading}, so there are no groups."]
        elif all(len(found) == 1 for found in of_class.values()):
            if given:
                raise WidthtuneError(
                    f"{'Each class' if classes else 'The data'} has a single {heading}, so nothing "
                    f"could be both trained on and validated. Name another column, or pass "
                    f"--group {NO_GROUP}."
                )
        # `tree_id` is a thing if each has one label; `camera_id` cuts across them.
        elif given or ranks[heading] < len(_HEADINGS) or max(map(len, of_group.values())) == 1:
            for table, _ in tables:
                table.check_decoded(groups.values())
            return groups, [note(f"with the same {heading}", groups, len(labels))]
    return {}, []


def note(alike: str, groups: Mapping[str, str], images: int) -> str:
    loose = f", and {images - len(groups):,} images in none" if images > len(groups) else ""
    return (
        f"Images {alike} are a group: {len(set(groups.values())):,} groups{loose}. "
        f"--group {NO_GROUP} turns that off."
    )


def _by_file(column: Column, files: Sequence[str], labels: Mapping[str, str]) -> dict[str, str]:
    names = {cell: canonical(cell) for cell in set(column.cells) if not is_missing(cell)}
    rows = zip(files, column.cells, strict=True)
    return {file: names[cell] for file, cell in rows if file in labels and cell in names}

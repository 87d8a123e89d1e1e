"""Open the study's storage, and turn its errors into messages that never show a password."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, unquote_plus

import optuna
from filelock import FileLock
from optuna.exceptions import StorageInternalError
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from widthtune.errors import WidthtuneError, first_line
from widthtune.files import writing

JOURNAL = "study.journal"
_PASSWORD = re.compile(r"^[^/]*//[^:/]*:(.*)@", re.S)  # up to the last @, unlike SQLAlchemy's
_SECRET_OPTION = re.compile(r"(?:pass|pwd|secret|token)\w*(?:=|%3D)([^&]+)", re.I)


@contextmanager
def quietly() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def open_journal(path: Path) -> JournalStorage:
    if path.exists():
        # A kill or a full disk may leave half a line, which Optuna would append to.
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
    # Optuna's own lock is a file that outlives a killed process.
    lock: Any = FileLock(path.with_suffix(".lock"))
    return JournalStorage(JournalFileBackend(str(path), lock))


def _template(url: str) -> str:
    """Optuna passes the URL through `str.format`, for its one field."""
    return re.sub(r"(\{SCHEMA_VERSION\})|[{}]", lambda found: found[1] or found[0] * 2, url)


@dataclass(frozen=True)
class Storage:
    """The database at `url`, or else a journal file in `folder`."""

    folder: Path
    url: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not self.url:
            return
        try:
            make_url(self.url)
        except ArgumentError, ValueError:  # these quote the text that they could not parse
            readable = False
        else:
            # What follows an @ would be taken for the host's name, and sent to the name server.
            readable = "@" not in "".join(_PASSWORD.findall(self.url))
        if not readable:
            raise WidthtuneError(
                "The --storage can't be opened: it is not a URL such as sqlite:///study.db or "
                "postgresql://user:password@host/db. Write any @ but the one before the host "
                "as %40."
            )

    def study(self, name: str, sampler: optuna.samplers.BaseSampler) -> optuna.Study:
        """The study of that name, which is created if there is none."""
        with quietly(), self.errors():
            try:
                storage = _template(self.url) if self.url else open_journal(self.folder / JOURNAL)
                return optuna.create_study(
                    storage=storage,
                    sampler=sampler,
                    study_name=name,
                    direction="maximize",
                    load_if_exists=True,
                )
            except Exception as error:
                if isinstance(error, OSError) and not self.url:
                    raise
                remedy = "Check it, or start afresh with another"
                raise self._message(error, "can't be opened", remedy) from None

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Put this around every read and write of the study."""
        try:
            with writing(self.folder):
                yield
        except (SQLAlchemyError, StorageInternalError) as error:
            remedy = "Check it and run the same command; it takes up where it stopped"
            raise self._message(error, "has failed", remedy) from None

    def _message(self, error: BaseException, what: str, remedy: str) -> WidthtuneError:
        while error.__cause__:  # Optuna's and SQLAlchemy's wrap the driver's
            error = error.__cause__
        if "is locked" in str(error):
            remedy = "Close the program that holds it, and run the same command"
        typed = _PASSWORD.findall(self.url or "") + _SECRET_OPTION.findall(self.url or "")
        secrets = {read(secret) for secret in typed for read in (str, unquote, unquote_plus)}
        # Stars in the place of a password that is also the user's name would give it away.
        shown = any(secret and secret in str(error) for secret in secrets)
        cause = type(error).__name__ if shown else first_line(error)
        where = "The --storage" if self.url else self.folder / JOURNAL
        return WidthtuneError(f"{where} {what}: {cause}. {remedy}.")

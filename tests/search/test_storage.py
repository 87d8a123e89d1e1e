import socket
import sqlite3
import traceback
from contextlib import closing

import optuna
import pytest

from widthtune import WidthtuneError
from widthtune.search.storage import Storage


def study_at(folder, url):
    return Storage(folder, url).study("name", optuna.samplers.RandomSampler(0))


def test_a_locked_sqlite_file_is_a_message_and_loses_nothing(tmp_path):
    url = f"sqlite:///{tmp_path}/study.db?timeout=0"
    study = study_at(tmp_path, url)
    study.set_user_attr("kept", 1)
    with closing(sqlite3.connect(tmp_path / "study.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        for use in (
            lambda: study_at(tmp_path, url),
            lambda: study.add_trial(optuna.trial.create_trial(value=1)),
            lambda: study.trials,
        ):
            locked = pytest.raises(WidthtuneError, match=r"is locked\. Close the program")
            with locked, Storage(tmp_path, url).errors():
                use()
    assert study_at(tmp_path, url).user_attrs == {"kept": 1}


@pytest.mark.parametrize(
    "url",
    [
        "postgresql+psycopg2://me:sesame@quartz@{host}/db",
        "postgresql+psycopg2://me:sesame@quartz/?a=b@{host}/db",
        "postgresql+psycopg2://me:sesame{{quartz}}@{host}/db",
        "postgresql+psycopg2://me:{{sesame!quartz@{host}/db",
        "postgresql+psycopg2://me:sesame%40quartz@{host}/db",
        "postgresql+psycopg2://me@{host}/db?password=sesame{{quartz}}",
        "postgresql+psycopg2://me@{host}/db?password=sesame&sslmode=sesame",
        "postgresql+psycopg2://me:sesame/db",
        "postgresql:me:sesame@{host}/db",
        "sqlite://me:sesame@{host}/db",
    ],
)
def test_no_part_of_a_password_is_shown(url, tmp_path, capfd):
    with socket.socket() as ours:  # bound and not listening, so it refuses
        ours.bind(("127.0.0.1", 0))
        url = url.format(host=f"127.0.0.1:{ours.getsockname()[1]}")
        with pytest.raises(WidthtuneError, match="--storage can't be opened") as caught:
            study_at(tmp_path, url)
    shown = "".join([*traceback.format_exception(caught.value), *capfd.readouterr()])
    assert "sesame" not in shown and "quartz" not in shown


def test_braces_and_an_at_sign_in_a_path_are_kept(tmp_path):
    study_at(tmp_path, f"sqlite:///{tmp_path}/a@{{b}}.db")
    assert (tmp_path / "a@{b}.db").exists()

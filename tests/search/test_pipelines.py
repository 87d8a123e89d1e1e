import json
import os
import shutil
import subprocess
import sys
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from wsgiref.util import setup_testing_defaults

import optuna
import psutil
import pytest
import torch

import widthtune
from widthtune import Profile, WidthtuneError
from widthtune.saturation.profile import Layer
from widthtune.search import cluster, workers

from samples import QUICK, TINY, tiny


def figures(result):
    """The same model may go by another name."""
    trials = [(replace(trial.run, model=""), trial.accuracy) for trial in result.trials]
    return result.width, result.resolution, trials


@pytest.mark.parametrize(
    "pool", [ThreadPoolExecutor, lambda n: ProcessPoolExecutor(n, get_context("spawn"))]
)
def test_any_executor_gives_the_same_advice(colours, pool):
    with pool(2) as executor:
        remote = widthtune.recommend(
            lambda: tiny(), colours, **QUICK, executor=executor, out="remote"
        )
    assert figures(remote) == figures(widthtune.recommend(TINY, colours, **QUICK))


def test_our_cluster_is_private_needs_no_files_and_survives_a_death(colours, tmp_path):
    data, model = shutil.copytree(colours, tmp_path / "data"), tmp_path / "net.py"
    shutil.copy(TINY.rpartition(":")[0], model)
    options = QUICK | {"sweep": True}

    def take_the_files_away(label, done, total):
        if label.startswith("Sending"):
            model.unlink()
            for folder in (data, tmp_path / "cache"):
                shutil.rmtree(folder)

    def kill_a_worker(trial):
        if pids:
            psutil.Process(pids.pop()).kill()

    with cluster.dask_client(2, None) as client:
        us = psutil.Process()
        sockets = [s for process in (us, *us.children(True)) for s in process.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
        assert set(client.run(lambda: os.environ["OMP_NUM_THREADS"]).values()) == {
            str(max(1, torch.get_num_threads() // 2))
        }
        pids = [*client.run(os.getpid).values()][:1]
        remote = widthtune.recommend(
            f"{model}:tiny",
            data,
            **options,
            scheduler=client.scheduler.address,
            progress=take_the_files_away,
            on_trial=kill_a_worker,
        )
    assert len(remote.trials) == 4
    assert figures(remote) == figures(widthtune.recommend(TINY, colours, **options))


SCRIPT = """
import os, torch
from widthtune.search.cluster import dask_client

torch.set_num_threads(6)  # in the workers too, which import this file

if __name__ == "__main__":
    before = os.environ.get("PYTHONHASHSEED")
    with dask_client(2, None) as client:
        for worker in client.nthreads():
            task = client.submit(lambda: torch.get_num_threads(), workers=worker, pure=False)
            print(task.result())
    assert os.environ.get("PYTHONHASHSEED") == before
"""


def test_workers_share_the_cores_though_the_script_imports_torch(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["3", "3"]


@pytest.mark.parametrize(
    ("asked", "used"), [(None, [0, 1, 0]), ("cuda", [0, 1, 0]), ("cuda:1", []), ("cpu", [])]
)
def test_workers_take_the_gpus_in_turn_unless_one_is_named(monkeypatch, asked, used):
    current = []
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    monkeypatch.setattr(workers, "pick_device", lambda name: name)
    for environment in cluster.worker_environments(3, 2, 12):
        assert "CUDA_VISIBLE_DEVICES" not in environment  # or there would be no cuda:1
        monkeypatch.setenv(cluster.WORKER_GPU, environment[cluster.WORKER_GPU])
        assert workers.worker_device(asked) == asked
    assert current == used


def test_only_the_workers_need_the_gpu(colours, monkeypatch):
    asked = []
    monkeypatch.setattr(
        workers, "pick_device", lambda name: asked.append(name) or torch.device("cpu")
    )
    options = QUICK | {"widths": [1], "resolutions": [16], "device": "cuda:99"}
    with ThreadPoolExecutor(1) as executor:
        assert widthtune.recommend(TINY, colours, **options, executor=executor).trials
        assert set(asked) == {"cuda:99"}
        with pytest.raises(WidthtuneError, match="cuda:99"):  # or the CPU would be timed for it
            widthtune.recommend(TINY, colours, **options, executor=executor, max_latency="1s")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_a_forking_executor_works_on_the_cpu_and_is_refused_for_a_gpu(colours, monkeypatch):
    options, threads = QUICK | {"widths": [1], "resolutions": [16]}, torch.get_num_threads()
    torch.set_num_threads(2)
    torch.ones(1 << 20).sum()  # starts the threads that a fork loses
    try:
        with ProcessPoolExecutor(1, get_context("fork")) as executor:
            assert widthtune.recommend(TINY, colours, **options, device="cpu", executor=executor)
    finally:
        torch.set_num_threads(threads)
    monkeypatch.setattr(workers, "best_kind", lambda: "cuda")
    refused = pytest.raises(WidthtuneError, match=r"forks.*spawn")
    with ProcessPoolExecutor(1, get_context("fork")) as executor, refused:
        widthtune.recommend(TINY, colours, **options, executor=executor, out="gpu")


@pytest.fixture(params=["sqlite", "postgresql"])
def storage(request, tmp_path):
    url = (
        f"sqlite:///{tmp_path}/study.db"
        if request.param == "sqlite"
        else os.environ.get("WIDTHTUNE_TEST_POSTGRES")
    )
    return url or pytest.skip("needs a server at $WIDTHTUNE_TEST_POSTGRES")


def test_a_database_holds_the_study_and_the_dashboard_shows_it(colours, storage):
    import optuna_dashboard

    options = QUICK | {"storage": storage, "seed": uuid.uuid4().int % 2**31}
    result, again = widthtune.recommend(TINY, colours, **options), []
    assert (
        widthtune.recommend(TINY, colours, **options, on_trial=again.append) == result and not again
    )
    backend = optuna.storages.RDBStorage(storage)
    request = {"PATH_INFO": f"/api/studies/{backend.get_study_id_from_name(result.directory.name)}"}
    setup_testing_defaults(request)
    page = json.loads(b"".join(optuna_dashboard.wsgi(backend)(request, lambda *_: None)))
    shown = {entry["key"]: entry["value"] for entry in page["trials"][0]["user_attrs"]}
    assert float(shown["mean_saturation"]) == result.trials[0].mean_saturation and "tails" in shown


def test_a_bad_storage(colours):
    with pytest.raises(WidthtuneError, match="--storage can't be opened"):
        widthtune.recommend(TINY, colours, **QUICK, storage="nonsense")


def test_a_profile_as_objective_and_constraint():
    study, distances = optuna.create_study(direction="maximize"), []
    for used in (10, 25, 70):
        trial = study.ask()
        distances.append(
            widthtune.record_profile(trial, Profile((Layer("a", 100, used),)), constrain=True)
        )
        study.tell(trial, used)
    assert distances == pytest.approx([0.1, 0, 0.4])
    assert study.best_trial.user_attrs["saturation"] == {"a": 0.25}


def test_a_study_starts_from_the_advice():
    result, study = (
        widthtune.Recommendation.load(Path(__file__).parents[1] / "stored/format-1"),
        optuna.create_study(),
    )
    widthtune.seed_study(study, result, width="w")
    trial = study.ask()
    assert (trial.suggest_float("w", 0.1, 2), trial.suggest_int("resolution", 8, 256)) == (
        result.width,
        result.resolution,
    )

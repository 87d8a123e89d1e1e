"""Running a search again changes no answer and loses no result."""

import shutil
from itertools import count
from pathlib import Path

import pytest

import widthtune
from widthtune import Recommendation, WidthtuneError
from widthtune.search import candidates, costs, timers, workers
from widthtune.training.trial import Trial

from samples import QUICK, TINY, tiny

BRIEF = QUICK | {"steps": 12}


def run(data, model=TINY, **options):
    return widthtune.recommend(model, data, **BRIEF | options)


def test_latency_is_measured_once_for_a_search(colours, monkeypatch):
    def timed(slowdown):
        return lambda model, batch, *_: slowdown * 1e-3 * batch.shape[-1] / 32

    monkeypatch.setattr(timers, "measure_latency", timed(1))
    first = run(colours, max_latency="2ms")
    monkeypatch.setattr(timers, "measure_latency", timed(100))
    assert run(colours, max_latency="2ms") == first
    (first.directory / "result.json").unlink()  # as if it had been killed at the end
    assert run(colours, max_latency="2ms") == first


def test_a_size_that_is_timed_over_the_budget_is_never_run(colours, monkeypatch):
    def slow_when_narrow(model, *_):
        return 1 if model[0].out_channels == 4 else 1e-3

    monkeypatch.setattr(timers, "measure_latency", slow_when_narrow)
    result = run(colours, max_latency="2ms", widths=[0.25, 0.5, 1], resolutions=[16])
    assert result.choice.latency <= 2e-3 and 0.25 not in {trial.width for trial in result.trials}


def test_verification_outlasts_a_plain_rerun(colours):
    def model(resolution=16):
        return tiny()

    verified = run(colours, model, verify=True, epochs=1)
    assert run(colours, model) == verified == Recommendation.load(verified.directory)


def test_a_trial_that_ran_out_of_memory_is_tried_again_later(colours, monkeypatch):
    def no_memory_above(side):
        def attempt(builder, images, run, *rest):
            if run.resolution > side:
                return Trial(run, run.recipe, 0, failure="out of memory")
            return run_trial(builder, images, run, *rest)

        return attempt

    run_trial = workers.run_trial
    monkeypatch.setattr(workers, "run_trial", no_memory_above(0))
    with pytest.raises(WidthtuneError, match="Every size ran out of memory"):
        run(colours)
    monkeypatch.setattr(workers, "run_trial", no_memory_above(16))
    short = run(colours)
    assert short.resolution == 16 and "ran out of memory" in " ".join(short.warnings)
    monkeypatch.setattr(workers, "run_trial", run_trial)
    assert not any(trial.failure for trial in run(colours).trials)


def test_sizing_stops_with_the_time(colours, monkeypatch):
    monkeypatch.setattr(candidates, "monotonic", count(1e12).__next__)
    sized, of = set(), costs.Costs.of
    monkeypatch.setattr(
        costs.Costs, "of", lambda self, v, *a, **k: sized.add(v) or of(self, v, *a, **k)
    )
    result = run(colours, max_macs="1M", resolutions=[16, 24, 32], time="1h")
    assert not result.finished and result.trials and 32 not in {v.resolution for v in sized}


def test_the_result_after_ctrl_c_builds_a_model_that_was_given_as_an_object(colours):
    def interrupt(trial):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as stopped:
        run(colours, tiny(), on_trial=interrupt)
    assert stopped.value.result.build_model()[-1].out_features == 3


def test_a_search_of_format_1_gives_its_stored_answer_and_goes_on_if_cut_short():
    stored = Path(__file__).parents[1] / "stored" / "format-1"
    folder, before, seen = shutil.copytree(stored, "old"), Recommendation.load(stored), []
    again = widthtune.recommend("resnet18", "demo", steps=100, out=folder, on_trial=seen.append)
    assert (again.choice, again.trials, again.reasons) == (
        before.choice,
        before.trials,
        before.reasons,
    )
    assert not seen and again.band_applies
    Path(folder, "result.json").unlink()
    resumed = widthtune.recommend("resnet18", "demo", steps=100, out=folder, time="1ms")
    assert resumed.trials == before.trials and resumed.cut is None

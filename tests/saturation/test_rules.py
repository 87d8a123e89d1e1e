import numpy as np
import pytest
import torch

from widthtune import WidthtuneError, find_tails
from widthtune.saturation.moments import Moments, dimension

PAPER = {
    32: "33 58 69 68 74 79 27 76 78 18 19 11 1 1 2 2 0",
    224: "6 14 14 17 17 18 7 30 31 30 11 34 46 44 15 44 14",
    1024: "3 0 2 0 2 2 2 4 5 3 2 9 15 24 5 35 16",
}


@pytest.mark.parametrize(
    ("eigenvalues", "expected"),
    [
        ([98, 1.5, 0.5], 1),  # 0.01 short of delta
        ([96, 3.5, 0.5], 2),  # 0.03 short, so one more
        ([99.5, 0.5], 1),  # never below one
        ([1] * 100, 99),  # a share equal to delta counts
        ([0.5, 96, -1e-9, 3.5], 2),
    ],
)
def test_dimension(eigenvalues, expected):
    assert dimension(eigenvalues, 0.99) == expected


@pytest.mark.parametrize(("seed", "width"), list(enumerate([6, 6, 6, 193, 401])))
def test_moments_match_numpy_however_they_are_batched_and_merged(seed, width):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(6000, width)) @ rng.normal(size=(width, width)) + 1e6
    halves = [Moments(width) for _ in range(2)]
    for number, batch in enumerate(np.split(rows, np.sort(rng.choice(5999, 7, False) + 1))):
        halves[number % 2].add(torch.from_numpy(batch), len(batch))
    halves[0].merge(halves[1])
    np.testing.assert_allclose(halves[0].summary()[1], np.cov(rows.T, bias=True), atol=1e-7)
    np.testing.assert_allclose(halves[0].summary()[0], rows.mean(0))


@pytest.mark.parametrize(
    ("side", "span", "ratio"), [(32, (9, 17), 0.11), (224, (0, 7), 0.44), (1024, (0, 12), 0.15)]
)
def test_tails_of_the_papers_profiles(side, span, ratio):
    (tail,) = find_tails([int(value) / 100 for value in PAPER[side].split()])
    assert ((tail.start, tail.stop), round(tail.ratio, 2)) == (span, ratio)


@pytest.mark.parametrize("profile", [[], [0.1] * 3, [0.5] * 9, [0] * 6, [0.9, 0.1, 0.1]])
def test_no_tail(profile):
    assert find_tails(profile) == []


def test_a_tail_at_each_end():
    tails = find_tails([0.05] * 3 + [0.8] * 6 + [0.1] * 3)
    assert [(tail.start, tail.stop) for tail in tails] == [(0, 3), (9, 12)]


@pytest.mark.parametrize("seed", range(30))
def test_tails_against_a_plain_search(seed):
    values = np.random.default_rng(seed).random(4 + seed % 12) ** 3
    windows = {}
    for start in range(len(values)):
        for stop in range(start + 3, len(values) + (start > 0)):
            inside, rest = values[start:stop], np.delete(values, range(start, stop))
            if inside.mean() <= rest.mean() / 2:
                windows[start, stop] = sum(
                    len(g) * (g.mean() - values.mean()) ** 2 for g in (inside, rest)
                )
    found = {(tail.start, tail.stop) for tail in find_tails(values)}
    assert found <= set(windows)
    assert not windows or max(windows, key=windows.get) in found


def test_nan_is_refused():
    with pytest.raises(WidthtuneError, match="finite"):
        find_tails([0.5, float("nan"), 0.1, 0.1])

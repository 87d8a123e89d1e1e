"""The constants for fine-tuning. `recipes/benchmarks/tuning_fit.py` fits them to recorded runs.

All are in the logarithm of the error rate. A `gap` is how much worse frozen features do than full
fine-tuning, and a `spread` is how far a data set may differ from the usual.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """The defaults are where the fit starts, and what it is drawn towards."""

    # What full fine-tuning gains or loses: for each doubling of the resolution, for each doubling
    # of a model's MACs, for a cut that drops a quarter of the layers, and for half the width.
    resolution_gain: float = 0.35
    size_gain: float = 0.08
    cut_loss: float = 0.25
    width_loss: float = 0.5
    model_spread: float = 0.2
    resolution_spread: float = 0.2
    bend_spread: float = 0.1  # of the curve of error against resolution, from a line
    cut_spread: float = 0.25
    width_spread: float = 0.2
    own_spread: float = 0.04  # of one variant
    # The same for the gap.
    gap: float = 0.6
    resolution_gap: float = 0.08
    cut_gap: float = 0.3
    width_gap: float = -0.2  # the constants for width are set by hand, from reports/narrowing.csv
    model_gap_spread: float = 0.15
    gap_share: float = 0.5  # its other spreads, as a share of those above
    # A short run flatters cuts, low resolutions and some models.
    cut_bias: float = 0.08
    resolution_bias: float = 0.08
    model_bias_spread: float = 0.1
    bias_share: float = 0.4
    level_spread: float = 0.25  # of all the runs of one length
    half_gap_steps: float = 100  # after which about half of the gap's differences are gone
    noise_share: float = 0.7  # of a score's standard error: runs share their validation images
    interval: float = 1.3  # standard deviations either side


FITTED = Constants(
    resolution_gain=0.32,
    size_gain=0.05,
    cut_loss=0.18,
    width_loss=0.5,
    model_spread=0.16,
    resolution_spread=0.12,
    bend_spread=0.074,
    cut_spread=0.19,
    width_spread=0.2,
    own_spread=0.092,
    gap=0.65,
    resolution_gap=0.046,
    cut_gap=0.14,
    width_gap=-0.2,
    model_gap_spread=0.094,
    gap_share=0.67,
    cut_bias=0.055,
    resolution_bias=0.053,
    model_bias_spread=0.058,
    bias_share=0.23,
    level_spread=0.12,
    half_gap_steps=46.0,
    noise_share=1.0,
    interval=1.3,
)

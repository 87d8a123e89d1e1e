"""The forecast's constants. `recipes/benchmarks/fit.py` fits them to the recorded sweeps.

Gains and spreads are changes in the logarithm of the error rate that full training ends with.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """The defaults are where the fit starts, and what it is drawn towards."""

    # From a short run to full training. Both are powers of the ratio of their lengths.
    error_fall: float = 0.3
    gain_growth: float = 0.3
    # What doubling the resolution gains: with a deep tail, and with a large receptive field.
    deep_tail_gain: float = 0.2
    large_field_gain: float = 0.14
    late_share: float = 0.5  # of those gains, which a short run does not show
    # What width gains: for each unit of squared mean saturation, or else for each doubling.
    saturation_cost: float = 0.6
    width_gain: float = 0.15
    # Width is worth more with more classes and with more training, as these powers.
    classes_power: float = 0.1
    training_power: float = 0.1
    # What any cut gains, what more if the layers after it are idle, and what it loses for each
    # unit that its probe loses.
    cut_gain: float = 0.07
    idle_gain: float = 0.1
    probe_cost: float = 0.8
    probe_fading: float = 0.5  # that loss falls as this power of the width
    # How far the truth may be from all that: for a doubling, and for a cut.
    step_spread: float = 0.05
    cut_spread: float = 0.07
    # How much a short run flatters or wrongs a cut.
    cut_bias: float = 0.04
    interval: float = 1.3  # standard deviations either side


FITTED = Constants(
    error_fall=0.29,
    gain_growth=0.16,
    deep_tail_gain=0.18,
    large_field_gain=0.13,
    late_share=0.42,
    saturation_cost=0.65,
    width_gain=0.14,
    classes_power=0.091,
    training_power=0.096,
    cut_gain=0.068,
    idle_gain=0.096,
    probe_cost=0.83,
    probe_fading=0.48,
    step_spread=0.056,
    cut_spread=0.052,
    cut_bias=0.049,
    interval=2.2,
)

"""Summaries of noisy ratios."""

import random
import statistics

RESAMPLES = 2000


def median_interval(ratios: list[float]) -> tuple[float, float, float]:
    """The median, and the ends of its 90% bootstrap interval."""
    chance = random.Random(0)
    medians = [statistics.median(chance.choices(ratios, k=len(ratios))) for _ in range(RESAMPLES)]
    low, *_, high = statistics.quantiles(medians, n=20)
    return statistics.median(ratios), low, high

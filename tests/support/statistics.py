"""Tests of distributions, which reject a right sampler about once in a million runs."""

from collections import Counter

from scipy import stats

_LEVEL = 1e-6


def fits(draws, chances):
    counts = Counter(draws)
    if not counts.keys() <= chances.keys():
        return False
    scale = counts.total() / sum(chances.values())
    expected = [chance * scale for chance in chances.values()]
    return stats.chisquare([counts[outcome] for outcome in chances], expected).pvalue > _LEVEL


def same_distribution(first, second):
    first, second = Counter(first), Counter(second)
    table = [[counts[outcome] for outcome in first | second] for counts in (first, second)]
    return stats.chi2_contingency(table).pvalue > _LEVEL

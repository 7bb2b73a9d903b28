#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <map>

namespace replayring {

// Pearson's test, which rejects right counts about once in ten million times.
template <typename Outcome>
testing::AssertionResult FitsDistribution(const std::map<Outcome, int>& counts,
                                          const std::map<Outcome, double>& chances) {
  double draws = 0;
  for (const auto& [outcome, count] : counts) {
    if (!chances.contains(outcome)) {
      return testing::AssertionFailure() << testing::PrintToString(outcome) << " is impossible";
    }
    draws += count;
  }
  double statistic = 0;
  double cells = 0;
  for (const auto& [outcome, chance] : chances) {
    // The test does not hold for rare outcomes, so their variance is overstated.
    const double variance = std::max(chance * draws, 10.0);
    statistic += std::pow((counts.contains(outcome) ? counts.at(outcome) : 0) - chance * draws, 2) /
                 variance;
    ++cells;
  }
  // The Wilson-Hilferty approximation of the quantile, at 5.2 standard deviations.
  const double spread = 2 / (9 * cells);
  const double bound = cells * std::pow(1 - spread + 5.2 * std::sqrt(spread), 3);
  if (statistic <= bound) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "chi-square is " << statistic << ", above " << bound;
}

}  // namespace replayring

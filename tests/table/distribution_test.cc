// Each distribution is also shown to reject its nearest wrong neighbour.

#include "tests/table/chi_square.h"
#include "tests/table/test_table.h"

namespace replayring {
namespace {

using Chances = std::map<int64_t, double>;

// By the first value of each slice.
std::map<int64_t, int> Draw(TestTable& table) {
  const Batch batch = Ok(table.Sample({.slices = 40'000, .keys = {{"value"}}, .fresh = false}));
  const std::vector<int64_t> values = Values<int64_t>(batch.Records().At({"value"}));
  std::map<int64_t, int> counts;
  size_t row = 0;
  for (const int64_t length : batch.slices.lengths()) {
    ++counts[values[row]];
    row += length;
  }
  return counts;
}

TEST(Distribution, TrajectoriesAreEquallyLikelyOrElseWindowsAre) {
  const Chances by_trajectory = {{0, .5}, {3, .1}, {4, .1}, {5, .1}, {6, .1}, {7, .1}};
  Chances by_window = by_trajectory;
  for (auto& [start, chance] : by_window) chance = 1.0 / 6;
  for (const bool windows : {false, true}) {
    TestTable table(absl::StrCat("stream_capacity: 16 slice_len: 3 fallback: ", windows ? 2 : 1));
    Ok(table.Write("a", Episodes({3, 7})));
    EXPECT_TRUE(FitsDistribution(Draw(table), windows ? by_window : by_trajectory));
    EXPECT_FALSE(FitsDistribution(Draw(table), windows ? by_trajectory : by_window));
  }
}

TEST(Distribution, StreamsAreWeightedByTheirValidStarts) {
  TestTable table("stream_capacity: 16 slice_len: 3");
  Ok(table.Write("a", Episodes({3, 2, 2}, 100)));
  Ok(table.Write("b", Episodes({5}, 200)));
  EXPECT_TRUE(
      FitsDistribution(Draw(table), Chances{{100, .25}, {200, .25}, {201, .25}, {202, .25}}));
  EXPECT_FALSE(
      FitsDistribution(Draw(table), Chances{{100, .28}, {200, .24}, {201, .24}, {202, .24}}));
}

TEST(Distribution, PrioritiesCountToThePowerOfAlpha) {
  TestTable table(
      "stream_capacity: 8 slice_len: 2 fallback: FALLBACK_PRIORITY priority_alpha: 0.5 "
      "priority_key { path: 'value' }");
  // The last record of each episode starts no slice, however high its priority.
  Ok(table.Write("a", {{1}, {4}, {1'000'000, true}}));
  Ok(table.Write("b", {{49}, {1'000'000, true}}));
  EXPECT_TRUE(FitsDistribution(Draw(table), Chances{{1, .1}, {4, .2}, {49, .7}}));
  EXPECT_FALSE(FitsDistribution(Draw(table), Chances{{1, .073}, {4, .169}, {49, .758}}));
}

TEST(Distribution, ASeedRepeatsItsSamples) {
  const auto starts = [](int seed) {
    TestTable table(absl::StrCat("stream_capacity: 99 slice_len: 3 seed: ", seed));
    Ok(table.Write("a", Episodes({50, 40})));
    return table.SampleStarts(100);
  };
  EXPECT_EQ(starts(1), starts(1));
  EXPECT_NE(starts(1), starts(2));
}

}  // namespace
}  // namespace replayring

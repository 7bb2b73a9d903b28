#include <random>

#include "tests/table/test_table.h"

namespace replayring {
namespace {

TEST(Pacing, HoldsBackEachSideAndSaysWhy) {
  TestTable table("stream_capacity: 100 min_size: 10 samples_per_insert: 2 ratio_tolerance: 4");
  Ok(table.Write("a", Steps(9)));
  EXPECT_TRUE(Fails(table.Sample({1}), Reason::kTimeout, "min_size of 10 records; 9 have"));
  Ok(table.Sample({.slices = 1, .fresh = false}));
  Ok(table.Write("a", Steps(2)));
  Ok(table.Write("a", Steps(1)));
  EXPECT_TRUE(Fails(table.Write("a", Steps(1)), Reason::kTimeout, "learners to sample more"));
  Ok(table.Sample({7}));
  Ok(table.Sample({1}));
  EXPECT_TRUE(Fails(table.Sample({1}), Reason::kTimeout, "actors to write more"));
}

// One side of a run. Like a reactor, it acts only when it is not parked.
struct Party : CountingWaiter {
  bool parked() const { return parks > wakes; }
  int parks = 0;
};

TEST(Pacing, NeverBlocksBothSidesAndHoldsTheRatio) {
  for (int64_t seed = 0; seed < Rounds(100, 5000); ++seed) {
    std::mt19937 random(seed);
    const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
    const int length = up_to(6);
    const int min_size = up_to(80) - 1;
    const double ratio = up_to(40) / 8.0;
    const double tolerance = up_to(100) / 4.0;
    const std::string options = absl::StrCat(
        "slice_len: ", length, " stream_capacity: ", length + up_to(30), " min_size: ", min_size,
        " samples_per_insert: ", ratio, " ratio_tolerance: ", tolerance);
    SCOPED_TRACE(absl::StrCat("seed ", seed, ", ", options));
    TestTable table(options);
    const Ownership owned = table.Reopen("a");
    const auto writer = std::make_shared<Party>();
    const auto learner = std::make_shared<Party>();
    const int longest_episode = length + up_to(8) - 1;
    const int largest_batch = up_to(20);
    for (int step = 0; step < 150; ++step) {
      ASSERT_FALSE(writer->parked() && learner->parked());
      const v1::TableStats before = table->Stats();
      const double surplus = static_cast<double>(before.inserted() - min_size) * ratio -
                             static_cast<double>(before.sampled());
      if (learner->parked() || (!writer->parked() && up_to(2) == 1)) {
        const bool could_sample = AwaitSample(*table, {.slices = 1, .fresh = false}, {}).is_done();
        const std::vector<Step> steps = Episodes({up_to(longest_episode), up_to(longest_episode)});
        const bool written =
            table.Write(owned, table.MakeChunk(steps, {{0, std::ssize(steps)}}), writer).ok();
        ASSERT_EQ(written, surplus < tolerance || !could_sample);
        writer->parks += written ? 0 : 1;
      } else if (table.Sample({up_to(largest_batch), {{"id"}}}, learner).ok()) {
        ASSERT_GT(surplus, -tolerance);
        ASSERT_GE(before.inserted(), min_size);
      } else {
        ++learner->parks;
      }
    }
  }
}

}  // namespace
}  // namespace replayring

#include <algorithm>
#include <cmath>
#include <random>

#include "server/sampling/weight_tree.h"
#include "server/storage/arrival_queue.h"
#include "tests/support/checks.h"

namespace replayring {
namespace {

TEST(WeightTree, FindsEntriesInProportionAndNeverOneThatIsOff) {
  WeightTree tree;
  tree.Set(3, 1);
  tree.Set(20, -5);
  tree.Set(70, 3);
  EXPECT_EQ(tree.total(), 4);
  EXPECT_EQ(tree.smallest(), 1);
  EXPECT_EQ(tree.Find(0), 3);
  EXPECT_EQ(tree.Find(0.249), 3);
  EXPECT_EQ(tree.Find(0.25), 70);
  EXPECT_EQ(tree.Find(std::nextafter(1.0, 0.0)), 70);
}

TEST(WeightTree, DoesNotDriftOverManyUpdates) {
  constexpr size_t kSize = 4000;
  std::mt19937_64 random(1);
  WeightTree tree;
  for (int64_t round = Rounds(1'000'000, 100'000'000); round > 0; --round) {
    const uint64_t bits = random();
    tree.Set(bits % kSize, std::ldexp(1.1, static_cast<int>(bits >> 57) - 64));
  }
  // What is left of huge weights would swamp these in a tree that adds differences.
  for (size_t i = 0; i < kSize; ++i) tree.Set(i, i == 77 ? 1e-30 : 0);
  EXPECT_EQ(tree.total(), 1e-30);
  EXPECT_EQ(tree.Find(0.5), 77);
}

TEST(WeightTree, KeepsItsSumsAsItGrowsThroughPagesAndLevels) {
  WeightTree tree;
  for (size_t index = 0; index < 50'000; index += 1 + index / 2) {
    const double before = tree.total();
    tree.Grow(index + 1);
    ASSERT_EQ(tree.total(), before);
    tree.Set(index, 1);
    ASSERT_EQ(tree.Find(0), 0);
    ASSERT_EQ(tree.Find(std::nextafter(1.0, 0.0)), index);
  }
}

using Items = std::vector<std::pair<size_t, int64_t>>;

Items Expand(const std::vector<ArrivalQueue::Run>& runs, int64_t length) {
  Items items;
  for (const auto& [stream, position, count, arrival, step] : runs) {
    for (int64_t i = 0; i < count; ++i) items.emplace_back(stream, position + i * length);
  }
  return items;
}

TEST(ArrivalQueue, MatchesAPlainList) {
  for (int64_t seed = 0; seed < Rounds(50, 5000); ++seed) {
    std::mt19937_64 random(seed);
    const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
    const int64_t length = 1 + below(3);
    const bool in_turn = seed % 2 == 0;
    ArrivalQueue queue(length);
    Items list;
    std::vector<int64_t> ends(3);
    for (int64_t step = 0, arrival = 0; step < 200; ++step) {
      const size_t stream = (in_turn ? step : below(3)) % 3;
      const int64_t count = in_turn && below(9) > 0 ? 1 : below(4);
      ends[stream] += below(8) == 0 ? 1 : 0;
      queue.Push({stream, ends[stream], count}, arrival);
      for (int64_t i = 0; i < count; ++i, ends[stream] += length, arrival += length) {
        list.emplace_back(stream, ends[stream]);
      }
      if (below(6) == 0) {
        const int64_t before = ends[stream] - below(20);
        const auto goes = [&](const auto& item) {
          return item.first == stream && item.second < before;
        };
        ASSERT_EQ(queue.DropBefore(stream, before), std::erase_if(list, goes)) << "seed " << seed;
      }
      if (below(5) == 0) {
        const std::vector<ArrivalQueue::Run> taken = queue.Peek(below(9));
        for (const ArrivalQueue::Run& run : taken)
          queue.DropBefore(run.stream, run.position + run.count * length);
        queue.PutBack(taken);
      }
      const int64_t wanted = below(std::ssize(list) + 3);
      ASSERT_EQ(Expand(queue.Peek(wanted), length),
                Items(list.begin(), list.begin() + std::min(wanted, std::ssize(list))))
          << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace replayring

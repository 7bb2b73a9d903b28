// The sets of positions behind episodes and epochs, against std::set.

#include <iterator>
#include <set>

#include "server/sampling/deck.h"
#include "server/storage/arrival_queue.h"
#include "tests/table/random_changes.h"

namespace replayring {
namespace {

void EraseBefore(std::set<int64_t>& positions, int64_t position) {
  positions.erase(positions.begin(), positions.lower_bound(position));
}

TEST(PositionSet, BehavesLikeASet) {
  for (int64_t seed = 0; seed < Rounds(50, 2000); ++seed) {
    Dice dice(seed);
    PositionSet set;
    std::set<int64_t> expected;
    int64_t oldest = dice.Below(1000);
    for (int64_t step = 0, end = oldest; step < 300; ++step) {
      if (dice.OneIn(8)) {
        oldest += dice.Below(end - oldest + 1);
        const int64_t dropped = set.DropBefore(oldest);
        ASSERT_EQ(dropped, std::distance(expected.begin(), expected.lower_bound(oldest)));
        EraseBefore(expected, oldest);
      } else {
        end += 1 + dice.Below(dice.OneIn(9) ? 300 : 4);
        set.Add(end - 1);
        expected.insert(end - 1);
      }
      disk::Checkpoint::Positions saved;
      set.Save(saved);
      if (dice.OneIn(20)) set = PositionSet(saved);
      const int64_t probe = std::max<int64_t>(oldest - 70 + dice.Below(end - oldest + 140), 0);
      const auto next = expected.lower_bound(probe);
      ASSERT_EQ(set.From(probe), next != expected.end() ? std::optional(*next) : std::nullopt);
      ASSERT_EQ(set.Contains(probe), expected.contains(probe));
      ASSERT_EQ(set.size(), expected.size());
    }
  }
}

TEST(Deck, BehavesLikeASet) {
  for (int64_t seed = 0; seed < Rounds(100, 5000); ++seed) {
    Dice dice(seed);
    PositionSet set;
    std::set<int64_t> expected;
    int64_t oldest = dice.Below(1000);
    for (int64_t left = dice.Below(200), position = oldest; left > 0; --left) {
      set.Add(position += 1 + dice.Below(dice.OneIn(9) ? 200 : 3));
      expected.insert(position);
    }
    Deck deck(set);
    while (!expected.empty()) {
      const int64_t rank = dice.Below(std::ssize(expected));
      const int64_t taken = deck.Take(rank);
      ASSERT_EQ(taken, *std::next(expected.begin(), rank));
      expected.erase(taken);
      if (dice.OneIn(9)) deck.DropBefore(oldest += dice.Below(150));
      if (dice.OneIn(4)) {
        deck.PutBack(taken);
        expected.insert(taken);
      }
      EraseBefore(expected, oldest);
      ASSERT_EQ(deck.size(), expected.size());
      disk::Checkpoint::Positions saved;
      deck.Save(saved);
      if (dice.OneIn(20)) deck = Deck(PositionSet(saved));
    }
  }
}

TEST(ArrivalQueue, ItemsThatTieComeInOrderOfStreamHoweverManyAreAskedFor) {
  ArrivalQueue queue(1);
  for (size_t stream = 0; stream < 5; ++stream) queue.Push({stream, 0, 4}, 0);
  const std::vector<ArrivalQueue::Run> runs = queue.Peek(20);
  ASSERT_EQ(runs.size(), 20);
  for (size_t i = 0; i < runs.size(); ++i) EXPECT_EQ(runs[i].stream, i % 5);
}

}  // namespace
}  // namespace replayring

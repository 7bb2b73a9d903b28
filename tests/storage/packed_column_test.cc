#include <random>

#include "server/storage/column.h"
#include "tests/support/checks.h"

namespace replayring {
namespace {

class PackedColumnTest : public testing::Test {
 protected:
  static ColumnSource SourceOf(const std::vector<std::string>& texts) {
    return ColumnSource(Tensor::OfText(texts, {std::ssize(texts)}));
  }

  void Append(const std::vector<std::string>& texts) {
    const ColumnSource source = SourceOf(texts);
    DeferredCopies copies;
    const int64_t end = std::ssize(expected);
    Ok(column.Append({end, std::ssize(texts), source, 0}, end, pool, MemoryUse::Growth(), copies));
    copies.Run();
    expected.insert(expected.end(), texts.begin(), texts.end());
  }

  void Overwrite(int64_t position, const std::vector<std::string>& texts) {
    column.Overwrite({position, std::ssize(texts), SourceOf(texts), 0}, pool);
    std::ranges::copy(texts, expected.begin() + position);
  }

  Gather Pin(Range range) const {
    Gather gather(field, range.size(), range.size());
    column.Read(range, gather);
    return gather;
  }

  const Field field{{"text"}, DType::kString, {}};
  MemoryBudget budget;
  BlockPool pool{budget};
  Column column{field};
  std::vector<std::string> expected;
};

TEST_F(PackedColumnTest, SmallRowsCostLittleMoreThanTheirBytesHoweverTheyArrive) {
  for (int i = 0; i < 5000; ++i) Append({std::string(9, 'x')});
  Append(std::vector(5000, std::string(9, 'x')));
  EXPECT_LT(budget.used(), 1.5 * 10'000 * (9 + 4));
  column.DropBefore(10'000);
  EXPECT_EQ(budget.used(), 0);
}

TEST_F(PackedColumnTest, MatchesAPlainListAndNeverChangesWhatIsPinned) {
  std::mt19937 random(1);
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  const auto make = [&](int64_t count) {
    std::vector<std::string> texts;
    while (std::ssize(texts) < count) {
      texts.emplace_back(below(below(9) == 0 ? 20'000 : 60), static_cast<char>('a' + below(26)));
    }
    return texts;
  };
  // Recovery starts with rows that have no values yet.
  Ok(column.Reserve({0, 50}, pool));
  expected.resize(50);
  int64_t oldest = 0;
  for (int64_t round = 0; round < Rounds(2000, 200'000); ++round) {
    const int64_t start = oldest + below(std::ssize(expected) - oldest);
    const Range range{start,
                      start + 1 + below(std::min<int64_t>(std::ssize(expected) - start, 40))};
    Gather pinned = Pin(range);
    const std::vector<std::string> before(&expected[range.start], &expected[range.stop - 1] + 1);
    size_t bytes = 0;
    for (const std::string& text : before) bytes += text.size();
    ASSERT_EQ(column.TextBytes(range), bytes);
    const int64_t action = below(4);
    if (action == 0) Append(make(1 + below(20)));
    if (action == 1) Overwrite(range.start, make(range.size()));
    if (action == 2) column.DropBefore(oldest = std::max(oldest, std::ssize(expected) - 100));
    if (action == 3) {
      const int64_t end = std::ssize(expected);
      Append(make(below(20)));
      column.DropFrom(end);
      expected.resize(end);
    }
    ASSERT_EQ(Texts(std::move(pinned).Finish()), before) << "round " << round;
  }
}

}  // namespace
}  // namespace replayring

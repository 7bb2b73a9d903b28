#include <algorithm>
#include <cmath>

#include "server/table/episodes.h"
#include "tests/table/chi_square.h"
#include "tests/table/test_table.h"

namespace replayring {
namespace {

TEST(Episodes, AreServedWholeOldestFirstOnceTheyAreFinished) {
  TestTable table("stream_capacity: 99 episodes: true fallback: FALLBACK_NONE");
  Ok(table.Write("a", Episodes({3, 1, 5})));
  Ok(table.Write("a", Steps(2, 9)));
  EXPECT_TRUE(Fails(table.Sample({4}), Reason::kTimeout, "4 fresh episodes; 3 are queued"));
  const Batch batch = Ok(table.Sample({.slices = 4, .at_least = 2}));
  EXPECT_THAT(batch.slices.lengths(), testing::ElementsAre(3, 1, 5));
  EXPECT_EQ(ReadValues(batch.Records()), ReadValues(MakeRecords(Steps(9))));
}

TEST(Episodes, AListGoesOnFromPageToPageWithinAndBetweenStreams) {
  // A page has 65,536 or a few more. The first ends with "a", and the second within "b".
  const std::map<std::string, int> chunks = {{"a", 32}, {"b", 35}, {"c", 1}};
  constexpr int kEpisodesPerChunk = 2048;
  TestTable table("stream_capacity: 1000000");
  std::vector<int> lengths(kEpisodesPerChunk, 1);
  lengths.back() = 3;
  const std::vector<Step> steps = Episodes(lengths);
  const Chunk chunk = table.MakeChunk(steps, {{0, std::ssize(steps)}});
  std::vector<std::tuple<std::string, int64_t, int64_t>> expected;
  for (const auto& [name, count] : chunks) {
    const Ownership owned = table.Reopen(name);
    int64_t position = 0;
    for (int i = 0; i < count; ++i) {
      Ok(table.Write(owned, chunk));
      for (const int length : lengths)
        expected.emplace_back(name, std::exchange(position, position + length), length);
    }
  }
  decltype(expected) listed;
  v1::ListEpisodesRequest request;
  int pages = 0;
  do {
    const v1::ListEpisodesResponse page = Ok(ListEpisodes(*table, request, {}).OrTimeout());
    for (int i = 0; i < page.starts_size(); ++i) {
      ASSERT_TRUE(page.finished(i) && !page.partial(i));
      listed.emplace_back(page.stream_names(static_cast<int>(page.streams(i))), page.starts(i),
                          page.lengths(i));
    }
    request.set_page(page.next_page());
  } while (++pages < 9 && !request.page().empty());
  EXPECT_EQ(pages, 3);
  EXPECT_TRUE(listed == expected);
  request.set_page("x");
  EXPECT_TRUE(Fails(ListEpisodes(*table, request, {}).OrTimeout(), Reason::kBadRequest, "page"));
}

TEST(Epochs, ABatchNeverSpansTwo) {
  TestTable table("stream_capacity: 99 fallback: FALLBACK_EPOCH");
  Ok(table.Write("a", Steps(10)));
  std::vector<int64_t> values;
  for (const int size : {4, 4, 2}) {
    const Batch batch = Ok(table.Sample({4}));
    EXPECT_EQ(batch.slices.starts_size(), size);
    EXPECT_EQ(batch.slices.ends_epoch(), size == 2);
    std::ranges::copy(ReadValues(batch.Records()), std::back_inserter(values));
    // These are for the next epoch.
    Ok(table.Write("b", Steps(1, 50)));
  }
  EXPECT_THAT(values, testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9));
  EXPECT_EQ(Ok(table.Sample({.slices = 4, .epoch = 1})).slices.starts_size(), 0);
  EXPECT_EQ(Ok(table.Sample({99})).slices.starts_size(), 13);
}

TEST(Epochs, EveryOrderIsEquallyLikely) {
  using Order = std::vector<int64_t>;
  TestTable table("stream_capacity: 200 episodes: true fallback: FALLBACK_EPOCH seed: 1");
  // The streams differ in size, and one has units in two words of its bit set.
  Ok(table.Write("a", Episodes({1, 70, 2})));
  Ok(table.Write("b", Episodes({4})));
  std::map<Order, int> counts;
  for (int64_t epoch = Rounds(3000, 100'000); epoch > 0; --epoch) {
    const Batch batch = Ok(table.Sample({4, {{"id"}}}));
    ++counts[{batch.slices.lengths().begin(), batch.slices.lengths().end()}];
  }
  std::map<Order, double> uniform;
  // What picking a stream with equal probability would give.
  std::map<Order, double> by_stream;
  Order order = {1, 2, 4, 70};
  do {
    uniform[order] = 1.0 / 24;
    const auto place = std::ranges::find(order, 4) - order.begin();
    by_stream[order] = std::pow(0.5, std::min<int64_t>(place + 1, 3)) / 6;
  } while (std::ranges::next_permutation(order).found);
  EXPECT_TRUE(FitsDistribution(counts, uniform));
  EXPECT_FALSE(FitsDistribution(counts, by_stream));
}

}  // namespace
}  // namespace replayring

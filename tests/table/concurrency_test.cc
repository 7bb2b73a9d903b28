// Also the workload for ThreadSanitizer.

#include <set>
#include <thread>

#include "common/wire/codec.h"
#include "server/parameters/parameter_store.h"
#include "tests/table/test_table.h"

namespace replayring {
namespace {

TEST(Concurrency, NoRecordIsTornWhileWritersSamplersAndUpdatersRace) {
  constexpr int kChunks = 300;
  constexpr int kRounds = 100;
  TestTable table("stream_capacity: 64 slice_len: 4 max_records: 150");
  Ok(table.Write("seed", Steps(4)));
  std::atomic<int> writing = 3;
  std::atomic<int64_t> rounds[2] = {0, 0};
  std::atomic<int64_t> written = 4;
  std::vector<std::jthread> threads;
  for (const char* name : {"a", "b", "c"}) {
    threads.emplace_back([&, owned = table.Reopen(name)] {
      // However the threads are scheduled, each learner has its rounds while the writers write.
      for (int64_t i = 0; i < kChunks || std::min<int64_t>(rounds[0], rounds[1]) < kRounds; ++i) {
        EXPECT_TRUE(table.Write(owned, table.MakeChunk(Steps(9, i * 9), {{0, 9}})).ok());
        written += 9;
      }
      --writing;
    });
  }
  for (std::atomic<int64_t>& round : rounds) {
    threads.emplace_back([&] {
      for (; writing > 0; ++round) {
        const Batch batch = Ok(table.Sample({3}));
        const std::vector<int64_t> before = ReadValues(batch.Records());
        Ok(Update(*table, {HandlesOf(batch), MakeValues(std::vector<int64_t>(12, -round))}));
        EXPECT_EQ(ReadValues(batch.Records()), before);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(table->Stats().inserted(), written);
}

TEST(Concurrency, SamplesOfAnySizeSeeALongUpdateWholeOrNotAtAll) {
  constexpr int64_t kRecords = 4000;
  TestTable table("stream_capacity: 4000 slice_len: 1");
  Ok(table.Write("a", std::vector<Step>(kRecords)));
  // In reverse, so that no two rows are written together.
  const std::vector<int64_t> pairs = Values<int64_t>(HandlesOf(Ok(table.Sample({kRecords}))));
  std::vector<int64_t> reversed;
  for (int64_t position = kRecords; position-- > 0;)
    reversed.insert(reversed.end(), {pairs[0], position});
  const Tensor handles = Tensor::Of<int64_t>(reversed, {kRecords, 2});
  std::atomic<bool> is_over = false;
  std::atomic<int> batches[2] = {0, 0};
  std::vector<std::jthread> learners;
  for (const int size : {0, 1}) {
    learners.emplace_back([&, size] {
      for (; !is_over; ++batches[size]) {
        const std::vector<int64_t> values =
            ReadValues(Ok(table.Sample({size == 0 ? 8 : 1500})).Records());
        ASSERT_THAT(values, testing::Each(values[0]));
      }
    });
  }
  for (int64_t round = 1; !HasFailure() && (round < 6 || std::min<int>(batches[0], batches[1]) < 6);
       ++round) {
    Ok(Update(*table, {handles, MakeValues(std::vector<int64_t>(kRecords, round))}));
  }
  is_over = true;
}

TEST(Concurrency, LongAndShortSamplesOfAQueueGetEachWindowOnce) {
  constexpr int kWindows = 12'000;
  TestTable table("stream_capacity: 12000 slice_len: 1 fallback: FALLBACK_NONE");
  Ok(table.Write("a", Steps(kWindows)));
  std::vector<int64_t> starts[2];
  const auto learn = [&](int learner, int64_t slices) {
    for (int64_t taken = 0; taken < kWindows / 2; taken += slices) {
      std::ranges::copy(table.SampleStarts(slices), std::back_inserter(starts[learner]));
    }
  };
  std::thread other(learn, 0, 3000);
  learn(1, 3);
  other.join();
  std::set<int64_t> all(starts[0].begin(), starts[0].end());
  all.insert(starts[1].begin(), starts[1].end());
  EXPECT_EQ(all.size(), kWindows);
}

TEST(Concurrency, TwoCallsThatSendTheSameChunksStoreThemOnce) {
  TestTable table("stream_capacity: 10000");
  const Ownership owned = table.Reopen("a");
  const auto send = [&] {
    for (int i = 0; i < 200; ++i) {
      EXPECT_TRUE(
          table.Write(owned, table.MakeChunk(Steps(20, int64_t{i} * 20), {{0, 20}}, i + 1)).ok());
    }
  };
  std::thread other(send);
  send();
  other.join();
  EXPECT_EQ(table.Read("a"), ReadValues(MakeRecords(Steps(4000))));
}

TEST(Concurrency, AFetchIsNeverAMixAndAllFetchesShareOneCopy) {
  TestWorld world;
  ParameterStore store(world.environment);
  const auto publish = [&](int64_t value) {
    return Ok(store.Publish("policy", MakeValues(std::vector<int64_t>(50, value))));
  };
  const int64_t first = publish(0);
  std::thread learner([&] {
    for (int64_t value = 1; value <= 300; ++value) EXPECT_EQ(publish(value), first + value);
  });
  for (int64_t seen = first; seen < first + 300;) {
    const auto set = Ok(store.Fetch("policy", {}, {}).OrTimeout());
    seen = set->version;
    EXPECT_THAT(ReadValues(Ok(DecodeTensorDict(set->layout, set->data))),
                testing::Each(seen - first));
  }
  learner.join();
  EXPECT_EQ(Ok(store.Fetch("policy", {}, {}).OrTimeout()),
            Ok(store.Fetch("policy", first, {}).OrTimeout()));
}

}  // namespace
}  // namespace replayring

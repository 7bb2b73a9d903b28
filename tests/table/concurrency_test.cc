// Also the workload for ThreadSanitizer.

#include <thread>

#include "common/wire/codec.h"
#include "server/parameters/parameter_store.h"
#include "tests/table/test_table.h"

namespace replayring {
namespace {

TEST(Concurrency, NoRecordIsTornWhileWritersSamplersAndUpdatersRace) {
  constexpr int kChunks = 300;
  TestTable table("stream_capacity: 64 slice_len: 4 max_records: 150");
  Ok(table.Write("seed", Steps(4)));
  std::atomic<int> writing = 3;
  std::vector<std::jthread> threads;
  for (const char* name : {"a", "b", "c"}) {
    threads.emplace_back([&, lease = table.Reopen(name)] {
      for (int i = 0; i < kChunks; ++i) {
        EXPECT_TRUE(table.Write(lease, table.MakeChunk(Steps(9, int64_t{i} * 9), {{0, 9}})).ok());
      }
      --writing;
    });
  }
  for (int learner = 0; learner < 2; ++learner) {
    threads.emplace_back([&] {
      for (int64_t round = 1; writing > 0; ++round) {
        const Batch batch = Ok(table.Sample({3}));
        const std::vector<int64_t> before = ReadValues(batch.records);
        Ok(table->Update({HandlesOf(batch), MakeValues(std::vector<int64_t>(12, -round))}));
        EXPECT_EQ(ReadValues(batch.records), before);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(table->Stats().inserted(), 4 + 3 * kChunks * 9);
}

TEST(Concurrency, TwoCallsThatSendTheSameChunksStoreThemOnce) {
  TestTable table("stream_capacity: 10000");
  const Lease lease = table.Reopen("a");
  const auto send = [&] {
    for (int i = 0; i < 200; ++i) {
      EXPECT_TRUE(
          table.Write(lease, table.MakeChunk(Steps(20, int64_t{i} * 20), {{0, 20}}, i + 1)).ok());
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
    Wakeups wakeups;
    return Ok(store.Publish("policy", MakeValues(std::vector<int64_t>(50, value)), wakeups));
  };
  const int64_t first = publish(0);
  std::thread learner([&] {
    for (int64_t value = 1; value <= 300; ++value) EXPECT_EQ(publish(value), first + value);
  });
  for (int64_t seen = first; seen < first + 300;) {
    const auto set = Ok(store.Fetch("policy", {}, nullptr));
    seen = set->version;
    EXPECT_THAT(ReadValues(Ok(DecodeTensorDict(set->layout, set->data))),
                testing::Each(seen - first));
  }
  learner.join();
  EXPECT_EQ(Ok(store.Fetch("policy", {}, nullptr)), Ok(store.Fetch("policy", first, nullptr)));
}

}  // namespace
}  // namespace replayring

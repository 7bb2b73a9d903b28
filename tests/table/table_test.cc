// Fencing, waiting, updates and memory. The model test covers what is sampled.

#include "tests/table/test_table.h"

namespace replayring {
namespace {

using testing::ElementsAre;

constexpr char kQueue[] = "stream_capacity: 100 slice_len: 4 fallback: FALLBACK_NONE";

TEST(Fencing, AnOldWriterCanNeitherWriteNorComeBack) {
  TestTable table(kQueue);
  const Lease old = table.Reopen("a");
  Ok(table.Write("a", Steps(2)));
  table.Reopen("a");
  EXPECT_TRUE(
      Fails(table.Write(old, table.MakeChunk(Steps(1), {{0, 1}})), Reason::kFenced, "\"a\""));
  EXPECT_TRUE(Fails(table.Open({{"b", "a"}, old.writer_id, old.epoch}), Reason::kFenced, "\"a\""));
  EXPECT_EQ(table->Stats().streams(), 1);
  EXPECT_THAT(table.Read("a"), ElementsAre(0, 1));
}

TEST(Fencing, AfterARestartTheNewerWriterWinsInEitherOrder) {
  TestTable table(kQueue);
  const Lease older = Ok(table.Open({{"a"}, 1, 10}));
  Ok(table.Open({{"a"}, 2, 20}));
  EXPECT_TRUE(Fails(table.Write(older, table.MakeChunk(Steps(1), {{0, 1}})), Reason::kFenced, ""));
  EXPECT_TRUE(Fails(table.Open({{"a"}, 1, 10}), Reason::kFenced, ""));
}

TEST(Fencing, ResumeLeavesNoGapOnlyAfterAClose) {
  for (const bool closed : {true, false}) {
    TestTable table(kQueue);
    const Lease first = table.Reopen("a");
    Ok(table.Write("a", Steps(2)));
    if (closed) Ok(table->Close(first));
    table.Reopen("a", /*resume=*/true);
    Ok(table.Write("a", Steps(4, 2)));
    EXPECT_THAT(table.SampleStarts(1), ElementsAre(closed ? 0 : 2));
  }
}

TEST(Fencing, AResendAfterOneStreamWasDroppedFillsOnlyThatStream) {
  TestTable table(kQueue);
  const Lease lease = Ok(table.Open({{"a", "b"}, 1}));
  const Chunk chunk = table.MakeChunk(Steps(3), {{0, 1}, {1, 2}}, 1);
  Ok(table.Write(lease, chunk));
  Wakeups wakeups;
  Ok(table->DropStream("b", wakeups));
  EXPECT_TRUE(Fails(table.Write(lease, chunk), Reason::kDropped, "dropped"));
  const Lease again = Ok(table.Open({{"a", "b"}, 1, lease.epoch}));
  EXPECT_TRUE(again.streams[0].continued());
  EXPECT_FALSE(again.streams[1].continued());
  Ok(table.Write(again, chunk));
  EXPECT_THAT(table.Read("a"), ElementsAre(0));
  EXPECT_THAT(table.Read("b"), ElementsAre(1, 2));
}

TEST(Waiting, ASamplerIsWokenOnlyWhenAllOfItsBatchIsThere) {
  TestTable table(kQueue);
  const auto waiter = std::make_shared<CountingWaiter>();
  const auto gone = std::make_shared<CountingWaiter>();
  EXPECT_TRUE(Fails(table.Sample({2}, waiter), Reason::kTimeout, "2 fresh windows; 0 are queued"));
  EXPECT_FALSE(table.Sample({1}, gone).ok());
  table->Unpark(*gone);
  Ok(table.Write("a", Steps(7)));
  EXPECT_EQ(waiter->wakes, 0);
  Ok(table.Write("a", Steps(1, 7)));
  EXPECT_EQ(waiter->wakes, 1);
  EXPECT_EQ(gone->wakes, 0);
  EXPECT_THAT(table.SampleStarts(2), ElementsAre(0, 4));
}

TEST(Sampling, ARefusedRequestConsumesNothing) {
  TestTable table("stream_capacity: 100 slice_len: 4 strict_length: false pad_output: true");
  Ok(table.Write("a", Steps(4)));
  EXPECT_TRUE(Fails(table.Sample({1, {{"nope"}}}), Reason::kSchemaMismatch, "\"nope\" is not in"));
  EXPECT_TRUE(Fails(table.Sample({.slices = 1, .pad_value = 0.5}), Reason::kBadRequest,
                    "0.5 does not fit"));
  EXPECT_TRUE(Fails(table.Sample({1'000'000}), Reason::kTooLarge, "the limit is 1073741824"));
  EXPECT_TRUE(Fails(table.Sample({0}), Reason::kBadRequest, "from 1 to 1000000"));
  EXPECT_EQ(table->Stats().fresh_queued(), 1);
  EXPECT_EQ(table->Stats().sampled(), 0);
}

TEST(Memory, ARefusedWriteStoresNothingAndFullRingsGoOn) {
  TestTable table("stream_capacity: 500", 500'000);
  Ok(table.Write("full", Steps(500)));
  const Lease lease = Ok(table.Open({{"a", "b"}, 1}));
  const size_t used = table.world().budget.used();
  EXPECT_TRUE(Fails(table.Write(lease, table.MakeChunk(Steps(400), {{0, 10}, {1, 390}})),
                    Reason::kNoRoom, "--memory-limit"));
  EXPECT_EQ(table.world().budget.used(), used);
  EXPECT_EQ(table->Stats().inserted(), 500);
  for (int first = 500; first < 2000; first += 50) Ok(table.Write("full", Steps(50, first)));
  EXPECT_EQ(table.Read("full").front(), 1500);
}

TEST(Memory, AnUpdateThatRunsOutOfRoomChangesNothing) {
  TestTable table("stream_capacity: 500 slice_len: 500", 500'000);
  Ok(table.Write("a", Steps(500)));
  const Batch held = Ok(table.Sample({1}));
  EXPECT_TRUE(Fails(table->Update({HandlesOf(held), MakeValues(std::vector<int64_t>(500, -1))}),
                    Reason::kNoRoom, "--memory-limit"));
  EXPECT_EQ(table.Read("a"), ReadValues(held.records));
}

}  // namespace
}  // namespace replayring

// Fencing, waiting, updates and memory. The model test covers what is sampled.

#include "common/base/limits.h"
#include "tests/table/test_table.h"

namespace replayring {
namespace {

using testing::ElementsAre;

constexpr char kQueue[] = "stream_capacity: 100 slice_len: 4 fallback: FALLBACK_NONE";

TEST(Fencing, AnOldWriterCanNeitherWriteNorComeBack) {
  TestTable table(kQueue);
  const Ownership old = table.Reopen("a");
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
  const Ownership older = Ok(table.Open({{"a"}, 1, 10}));
  Ok(table.Open({{"a"}, 2, 20}));
  EXPECT_TRUE(Fails(table.Write(older, table.MakeChunk(Steps(1), {{0, 1}})), Reason::kFenced, ""));
  EXPECT_TRUE(Fails(table.Open({{"a"}, 1, 10}), Reason::kFenced, ""));
}

TEST(Fencing, ResumeLeavesNoGapOnlyAfterAClose) {
  for (const bool closed : {true, false}) {
    TestTable table(kQueue);
    const Ownership first = table.Reopen("a");
    Ok(table.Write("a", Steps(2)));
    if (closed) Ok(CloseStreams(*table, first));
    table.Reopen("a", /*resume=*/true);
    Ok(table.Write("a", Steps(4, 2)));
    EXPECT_THAT(table.SampleStarts(1), ElementsAre(closed ? 0 : 2));
  }
}

TEST(Fencing, AResendAfterOneStreamWasDroppedFillsOnlyThatStream) {
  TestTable table(kQueue);
  const Ownership owned = Ok(table.Open({{"a", "b"}, 1}));
  const Chunk chunk = table.MakeChunk(Steps(3), {{0, 1}, {1, 2}}, 1);
  Ok(table.Write(owned, chunk));
  Ok(table->DropStream("b", {}).OrTimeout());
  EXPECT_TRUE(Fails(table.Write(owned, chunk), Reason::kDropped, "dropped"));
  const Ownership again = Ok(table.Open({{"a", "b"}, 1, owned.epoch}));
  EXPECT_TRUE(again.streams[0].continued());
  EXPECT_FALSE(again.streams[1].continued());
  Ok(table.Write(again, chunk));
  EXPECT_THAT(table.Read("a"), ElementsAre(0));
  EXPECT_THAT(table.Read("b"), ElementsAre(1, 2));
}

TEST(Fencing, DroppingAStreamOrItsTableDoesNotLetAFencedWriterBack) {
  TestTable table(kQueue);
  const Ownership old = table.Reopen("a");
  const Ownership newer = table.Reopen("a");
  Ok(table->DropStream("a", {}).OrTimeout());
  EXPECT_TRUE(Fails(table.Open({{"a"}, old.writer_id, old.epoch}), Reason::kFenced, "\"a\""));
  const Ownership again = Ok(table.Open({{"a"}, newer.writer_id, newer.epoch}));
  Ok(table->Drop({}).OrTimeout());
  const Chunk chunk = table.MakeChunk(Steps(1), {{0, 1}});
  EXPECT_TRUE(Fails(table.Write(old, chunk), Reason::kFenced, "\"a\""));
  EXPECT_TRUE(Fails(table.Write(again, chunk), Reason::kDropped, "dropped"));
}

TEST(Fencing, AtTheLimitOnlyAnOpenThatSucceedsReclaimsStreamsThatWereNeverWritten) {
  TestTable table("stream_capacity: 1");
  std::vector<std::string> names;
  while (names.size() < kMaxStreams - 1) names.push_back(std::to_string(names.size()));
  const Ownership idle = Ok(table.Open({names, 1}));
  Ok(table.Write("written", Steps(1)));
  EXPECT_TRUE(Fails(table.Open({{"new"}, 2}), Reason::kTooMany, "100000"));
  Ok(CloseStreams(*table, idle));
  EXPECT_TRUE(Fails(table.Open({{"new", "written"}, 2, 1}), Reason::kFenced, "written"));
  EXPECT_EQ(table->Stats().streams(), kMaxStreams);
  Ok(table.Open({{"new"}, 2}));
  EXPECT_EQ(table->Stats().streams(), 2);
}

TEST(Waiting, AQueueServesItsLearnersInTheOrderInWhichTheyCame) {
  TestTable table(kQueue);
  const auto first = std::make_shared<CountingWaiter>();
  const auto second = std::make_shared<CountingWaiter>();
  Ok(table.Write("a", Steps(4)));
  EXPECT_FALSE(table.Sample({3}, first).ok());
  EXPECT_TRUE(Fails(table.Sample({1}, second), Reason::kTimeout, "an earlier call"));
  EXPECT_TRUE(Ok(table->Offer("")).held_back());
  Ok(table.Write("a", Steps(12, 4)));
  EXPECT_EQ(std::pair(first->wakes, second->wakes), std::pair(1, 0));
  EXPECT_THAT(Ok(table.Sample({3}, first)).slices.starts(), ElementsAre(0, 4, 8));
  EXPECT_EQ(second->wakes, 1);
  EXPECT_THAT(Ok(table.Sample({1}, second)).slices.starts(), ElementsAre(12));
}

TEST(Waiting, ALearnerThatGivesUpOrWantsMoreThanFitsHoldsUpNobody) {
  TestTable table(kQueue);
  const auto greedy = std::make_shared<CountingWaiter>();
  const auto leaving = std::make_shared<CountingWaiter>();
  const auto last = std::make_shared<CountingWaiter>();
  Ok(table.Write("a", Steps(4)));
  EXPECT_FALSE(table.Sample({26}, greedy).ok());
  EXPECT_FALSE(table.Sample({2}, leaving).ok());
  EXPECT_FALSE(table.Sample({1}, last).ok());
  table->Unpark(*leaving);
  EXPECT_EQ(last->wakes, 1);
  Ok(table.Sample({1}, last));
}

TEST(Waiting, WhatFitsFollowsTheStreamsAndTheirWholeWindows) {
  TestTable table("stream_capacity: 7 slice_len: 4 fallback: FALLBACK_NONE");
  const auto early = std::make_shared<CountingWaiter>();
  const auto small = std::make_shared<CountingWaiter>();
  EXPECT_FALSE(table.Sample({3}, early).ok());
  for (const char* stream : {"a", "b", "c"}) table.Reopen(stream);
  Ok(table.Write("a", Steps(4)));
  EXPECT_TRUE(Fails(table.Sample({1}, small), Reason::kTimeout, "an earlier call"));
  // Two streams hold 14 records, but only two windows.
  Ok(table->DropStream("c", {}).OrTimeout());
  EXPECT_EQ(small->wakes, 1);
  Ok(table.Sample({1}, small));
}

TEST(Waiting, ASampleLetsOthersPassOnceWindowsAreLostWhileItWaits) {
  TestTable table("stream_capacity: 12 slice_len: 4 fallback: FALLBACK_NONE");
  const auto unlucky = std::make_shared<CountingWaiter>();
  EXPECT_FALSE(table.Sample({3}, unlucky).ok());
  Ok(table.Write("a", Episodes({6, 6})));
  EXPECT_FALSE(table.Sample({1}).ok());
  Ok(table.Write("a", Episodes({6})));
  Ok(table.Sample({1}));
}

TEST(Waiting, ACallBehindOneThatUsesUpThePacingLearnsWhatItNowWaitsFor) {
  TestTable table("stream_capacity: 99 samples_per_insert: 1 ratio_tolerance: 1");
  const auto first = std::make_shared<CountingWaiter>();
  const auto second = std::make_shared<CountingWaiter>();
  const Ownership owned = table.Reopen("a");
  const Chunk chunk = table.MakeChunk(Steps(5), {{0, 5}});
  Ok(table.Write(owned, chunk));
  EXPECT_FALSE(table.Write(owned, chunk, first).ok());
  Ok(table.Sample({6}));
  EXPECT_TRUE(Fails(table.Write(owned, chunk, second), Reason::kTimeout, "other calls"));
  Ok(table.Write(owned, chunk, first));
  EXPECT_TRUE(Fails(table.Write(owned, chunk, second), Reason::kTimeout, "learners to sample"));
  EXPECT_EQ(second->wakes, 1);
  table->Unpark(*second);

  Ok(table.Sample({5}));
  EXPECT_FALSE(table.Sample({9}, first).ok());
  Ok(table.Write(owned, chunk));
  EXPECT_EQ(AwaitSample(*table, {1}, {second}).waiting()->kind, Waiting::Kind::kTurn);
  Ok(table.Sample({9}, first));
  EXPECT_EQ(second->wakes, 2);
}

TEST(Waiting, ALongSampleCountsForPacingFromItsFirstStep) {
  TestTable table("stream_capacity: 99 samples_per_insert: 1 ratio_tolerance: 1");
  const auto first = std::make_shared<CountingWaiter>();
  const auto second = std::make_shared<CountingWaiter>();
  Ok(table.Write("a", Steps(1)));
  Ok(table.Sample({2}));
  EXPECT_FALSE(table.Sample({20'000, {{"id"}}}, first).ok());
  EXPECT_FALSE(table.Sample({20'000, {{"id"}}}, second).ok());
  Ok(table.Write("a", Steps(1)));
  Ok(table.Sample({20'000, {{"id"}}}, first));
  EXPECT_EQ(std::pair(second->wakes, table->Stats().sampled()), std::pair(0, int64_t{20'002}));
}

TEST(Waiting, AQueueOfShortEpisodesSaysThatItHasOnlyFullWindows) {
  TestTable table("stream_capacity: 99 slice_len: 10 strict_length: false fallback: FALLBACK_NONE");
  Ok(table.Write("a", Episodes({5})));
  EXPECT_TRUE(Fails(table.Sample({1}), Reason::kTimeout, "Only full windows of 10 records"));
}

TEST(Sampling, OnlyALongCallLeavesTheThreadOnWhichItArrived) {
  TestTable table("stream_capacity: 100");
  Ok(table.Write("a", Steps(4)));
  const Caller hurried{.must_be_quick = true};
  EXPECT_TRUE(SampleBatch(*table, {256}, hurried).is_done());
  EXPECT_EQ(SampleBatch(*table, {100'000}, hurried).waiting()->kind, Waiting::Kind::kThread);
  EXPECT_EQ(table->Stats().sampled(), 256);
}

TEST(Sampling, ALongSampleWhoseTextsDoNotFitPutsItsWindowsBack) {
  TestTable table("stream_capacity: 3000 slice_len: 1 fallback: FALLBACK_NONE", 9'000'000);
  Ok(table.Write("a", Steps(1500)));
  Ok(table.Write("b", Steps(1500)));
  const auto a = static_cast<int64_t>(table->ListStreams()[0].id());
  std::vector<int64_t> handles;
  for (int64_t position = 0; position < 1500; ++position)
    handles.insert(handles.end(), {a, position});
  TensorDict texts({1500});
  Ok(texts.Set({"text"}, Tensor::OfText(std::vector(1500, std::string(3000, 'x')), {1500})));
  Ok(Update(*table, {Tensor::Of<int64_t>(handles, {1500, 2}), texts}));
  EXPECT_TRUE(Fails(table.Sample({3000, {{"text"}}}), Reason::kNoRoom, "--memory-limit"));
  EXPECT_EQ(table->Stats().fresh_queued(), 3000);
  EXPECT_THAT(table.SampleStarts(2), ElementsAre(0, 1));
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
  EXPECT_THAT(Ok(table.Sample({2}, waiter)).slices.starts(), ElementsAre(0, 4));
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
  const Ownership owned = Ok(table.Open({{"a", "b"}, 1}));
  const size_t used = table.world().budget.used();
  EXPECT_TRUE(Fails(table.Write(owned, table.MakeChunk(Steps(400), {{0, 10}, {1, 390}})),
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
  EXPECT_TRUE(Fails(Update(*table, {HandlesOf(held), MakeValues(std::vector<int64_t>(500, -1))}),
                    Reason::kNoRoom, "--memory-limit"));
  EXPECT_EQ(table.Read("a"), ReadValues(held.Records()));
}

}  // namespace
}  // namespace replayring

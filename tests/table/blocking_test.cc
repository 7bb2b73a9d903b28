// What the model of queues leaves out: limits on the whole table, late views, and refusals.

#include "server/table/leasing.h"
#include "tests/table/random_changes.h"
#include "tests/table/test_table.h"

namespace replayring {
namespace {

constexpr char kEpisodeQueue[] = " episodes: true fallback: FALLBACK_NONE ";

TEST(Blocking, LetsAnyWriteThroughAndLosesNothingUnderEveryLimit) {
  for (int64_t seed = 0; seed < Rounds(30, 1000) && !HasFailure(); ++seed) {
    Dice dice(seed);
    // Each of three streams may have two records of an unfinished episode.
    const std::vector<std::string> limits = {
        "stream_capacity: 3", "stream_capacity: 50 max_records: 7",
        "stream_capacity: 4 max_records: 8", "stream_capacity: 50 max_bytes: 4400"};
    const std::string options = dice.OneOf(limits) + kEpisodeQueue + "when_full: WHEN_FULL_BLOCK";
    SCOPED_TRACE(absl::StrCat("seed ", seed, ", ", options));
    TestTable table(options);
    const Ownership owned = Ok(table.Open({{"a", "b", "c"}, 1}));
    std::vector<Step> steps;
    std::vector<Chunk::Run> runs;
    for (int i = 0; i < 30; ++i) {
      const int length = static_cast<int>(1 + dice.Below(3));
      std::ranges::copy(Episodes({length}, std::ssize(steps)), std::back_inserter(steps));
      runs.push_back({static_cast<uint32_t>(dice.Below(3)), length});
    }
    std::vector<int64_t> served;
    const auto serve = [&] {
      std::ranges::copy(ReadValues(Ok(table.Sample({1})).Records()), std::back_inserter(served));
    };
    for (absl::Status status; !(status = table.Write(owned, table.MakeChunk(steps, runs, 1))).ok();
         serve()) {
      ASSERT_TRUE(Fails(status, Reason::kTimeout, "to finish records"));
      ASSERT_LE(table->Stats().size(), 9);
    }
    while (table->Stats().fresh_queued() > 0) serve();
    EXPECT_EQ(served, Values<int64_t>(MakeRecords(steps).At({"value"})));
    EXPECT_EQ(table->Stats().fresh_dropped(), 0);
  }
}

TEST(Blocking, RefusesOnlyAnEpisodeThatCanNeverFit) {
  for (const char* limit : {"stream_capacity: 4", "stream_capacity: 9 max_records: 4"}) {
    TestTable table(absl::StrCat(limit, kEpisodeQueue, "when_full: WHEN_FULL_BLOCK"));
    Ok(table.Write("a", Episodes({4})));
    Ok(table.Sample({1}));
    EXPECT_TRUE(Fails(table.Write("a", Episodes({5})), Reason::kTooLarge, "can never fit"));
  }
}

TEST(Blocking, WakesAWriteWhenItsViewMovesOnOrGoes) {
  const std::vector<Edit> ways_out = {nullptr, Dropping("q"), Altering("q", "", {"when_full"}),
                                      Altering("default", "stream_capacity: 9")};
  for (const Edit& way_out : ways_out) {
    TestTable table("stream_capacity: 2");
    Ok(Change(*table, Making("q", absl::StrCat(kEpisodeQueue, "when_full: WHEN_FULL_BLOCK"))));
    Ok(table.Write("a", Episodes({2})));
    const Ownership owned = table.Reopen("a", /*resume=*/true);
    const auto waiter = std::make_shared<CountingWaiter>();
    const auto write = [&] {
      return table.Write(owned, table.MakeChunk(Episodes({1}), {{0, 1}}), waiter);
    };
    ASSERT_TRUE(Fails(write(), Reason::kTimeout, "view \"q\""));
    EXPECT_EQ(table->Stats().views(0).queue().blocked_writers(), 1);
    EXPECT_EQ(waiter->wakes, 0);
    Ok(way_out ? Change(*table, way_out).status()
               : table.Sample({.slices = 1, .view = "q"}).status());
    EXPECT_EQ(waiter->wakes, 1);
    Ok(write());
    EXPECT_EQ(table->Stats().waiting_writers(), 0);
  }
}

TEST(Followers, ThatComeLateGetWhatIsFinishedAndAwaitTheRest) {
  TestTable table(absl::StrCat("stream_capacity: 20 lease: 1", kEpisodeQueue));
  Ok(table.Write("a", Episodes({1, 2, 3})));
  const auto finish_one = [&] {
    EXPECT_TRUE(Ok(Acknowledge(*table, {"", Ok(table.Sample({1})).slices.receipt()}, nullptr, {})
                       .OrTimeout())
                    .finished);
  };
  finish_one();
  Ok(Change(*table, Making("train", absl::StrCat(kEpisodeQueue, "after: 'default'"))));
  EXPECT_EQ(table->Stats().views(0).queue().awaited(), 2);
  finish_one();
  EXPECT_THAT(Ok(table.Sample({.slices = 2, .view = "train"})).slices.lengths(),
              testing::ElementsAre(1, 2));
  EXPECT_TRUE(Fails(table.Sample({.slices = 1, .view = "train"}), Reason::kTimeout,
                    "1 wait for view \"default\""));
  Ok(Change(*table, Altering("train", "", {"after"})));
  EXPECT_THAT(Ok(table.Sample({.slices = 1, .view = "train"})).slices.lengths(),
              testing::ElementsAre(3));
}

TEST(Followers, KeepTheWindowsOfTheViewBeforeThemWhenTheyStopFollowing) {
  constexpr char kWindows[] = " slice_len: 4 fallback: FALLBACK_NONE ";
  for (const int before_leaving : {3, 4, 5}) {
    TestTable table(absl::StrCat("stream_capacity: 10 version_key { path: 'id' }", kWindows));
    Ok(table.Write("a", Steps(12)));
    Ok(Change(*table, Making("f", absl::StrCat(kWindows, "after: 'default'"))));
    Ok(table.Sample({2}));
    const auto starts = [&](int64_t count) {
      return Ok(table.Sample({.slices = count, .view = "f"})).slices.starts();
    };
    EXPECT_THAT(starts(2), testing::ElementsAre(4, 8));
    Ok(table.Write("a", Steps(before_leaving, 12)));
    Ok(Change(*table, Altering("f", "", {"after"})));
    Ok(table.Write("a", Steps(8 - before_leaving, 12 + before_leaving)));
    EXPECT_THAT(starts(2), testing::ElementsAre(12, 16));
    EXPECT_EQ(table->Stats().views(0).fresh_queued(), 0);
  }
}

TEST(Followers, GetNoImportedRecords) {
  TestTable table(absl::StrCat("stream_capacity: 20 lease: 1", kEpisodeQueue));
  Chunk old = table.MakeChunk(Episodes({2, 2}), {{0, 4}});
  old.imported = true;
  Ok(table.Write(table.Reopen("a"), std::move(old)));
  Ok(table.Write("a", Episodes({3}, 4)));
  Ok(Change(*table, Making("f", absl::StrCat(kEpisodeQueue, "after: 'default'"))));
  EXPECT_EQ(table->Stats().views(0).fresh_queued(), 0);
  EXPECT_EQ(table->Stats().views(0).queue().awaited(), 1);
}

TEST(Leases, AreBounded) {
  TestTable table("stream_capacity: 70000 slice_len: 1 fallback: FALLBACK_NONE lease: 1");
  Ok(table.Write("a", Steps(kMaxLeases + 1)));
  const SampleRequest request{1, {{"value"}}};
  std::string receipts;
  for (size_t i = 0; i < kMaxLeases; ++i) receipts += Ok(table.Sample(request)).slices.receipt();
  EXPECT_TRUE(Fails(table.Sample(request), Reason::kTooMany, "65536 batches"));
  EXPECT_TRUE(Fails(ReleaseLeases(*table, {"", receipts + receipts}, true), Reason::kTooLarge,
                    "65536 tickets"));
  Ok(ReleaseLeases(*table, {"", receipts}, true));
  EXPECT_THAT(Ok(table.Sample(request)).slices.deliveries(), testing::ElementsAre(2));
}

TEST(Receipts, WithAnyBitChangedOrFromAnotherViewAreRefused) {
  TestTable table(absl::StrCat("stream_capacity: 9 lease: 1", kEpisodeQueue));
  Ok(Change(*table, Making("other", absl::StrCat("lease: 1", kEpisodeQueue))));
  Ok(table.Write("a", Episodes({1})));
  const std::string receipt = Ok(table.Sample({1})).slices.receipt();
  std::vector<ReceiptRequest> forged = {
      {"other", receipt}, {"", ""}, {"", receipt.substr(1)}, {"", receipt + "x"}};
  for (size_t bit = 0; bit < receipt.size() * 8; ++bit) {
    char& byte = forged.emplace_back(ReceiptRequest{"", receipt}).receipt[bit / 8];
    byte = static_cast<char>(byte ^ (1 << bit % 8));
  }
  for (const ReceiptRequest& request : forged)
    EXPECT_TRUE(Fails(Acknowledge(*table, request, nullptr, {}).OrTimeout(), Reason::kBadRequest,
                      "the receipt"));
  EXPECT_EQ(table->Stats().queue().leased(), 1);
}

}  // namespace
}  // namespace replayring

#include "server/table/changing.h"
#include "tests/table/random_changes.h"

namespace replayring {
namespace {

using testing::Each;
using testing::ElementsAre;

TEST(Views, OneMadeAtTheStartGivesWhatATableWithItsOptionsWould) {
  int64_t slices = 0;
  for (int64_t seed = 0; seed < Rounds(40, 1000); ++seed) {
    Dice dice(seed);
    const std::string limits = RandomLimits(dice, {});
    const std::string sampling = absl::StrCat(RandomSampling(dice, {}), " seed: ", seed);
    SCOPED_TRACE(sampling + limits);
    TestTable plain(sampling + limits);
    TestTable viewed("slice_len: 2" + limits);
    Ok(Change(*viewed, Making("v", sampling)));
    Step last;
    for (int round = 0; round < 30; ++round) {
      const std::string stream = dice.OneIn(2) ? "a" : "b";
      std::vector<Step> steps(1 + dice.Below(8));
      for (Step& step : steps) step = last = RandomStep(dice, last, last.value + 1);
      ASSERT_EQ(plain.Write(stream, steps).code(), viewed.Write(stream, steps).code());
      viewed.Sample({2}).IgnoreError();
      const int64_t count = 1 + dice.Below(4);
      absl::StatusOr<Batch> expected = plain.Sample({count});
      absl::StatusOr<Batch> got = viewed.Sample({.slices = count, .view = "v"});
      ASSERT_EQ(got.status().code(), expected.status().code());
      if (!got.ok()) continue;
      for (Batch* batch : {&*got, &*expected}) batch->slices.clear_stream_ids();
      ASSERT_EQ(got->slices.DebugString(), expected->slices.DebugString());
      ASSERT_TRUE(got->Records().Leaves() == expected->Records().Leaves());
      slices += got->slices.starts_size();
    }
  }
  EXPECT_GT(slices, 1000);
}

TEST(Views, AChangeThatIsRefusedNamesItsCauseAndChangesNothing) {
  TestTable table("stream_capacity: 20 slice_len: 2");
  Ok(Change(*table, Making("long", "slice_len: 9")));
  Ok(table.Write("a", Steps(19, -1)));
  const auto state = [&] {
    return absl::StrCat(table->Describe().DebugString(), table->Stats().DebugString());
  };
  const std::string before = state();
  const size_t memory = table.world().budget.used();
  const std::string by_value = "fallback: FALLBACK_PRIORITY priority_key { path: 'value' }";
  const std::vector<std::tuple<Edit, Reason, std::string>> refusals = {
      {Making("default", ""), Reason::kBadOptions, "the table's own options"},
      {Making("long", "slice_len: 8"), Reason::kOptionsDiffer, "slice_len"},
      {Making("v", "max_records: 5"), Reason::kBadOptions, "max_records is about storage"},
      {Making("v", "slice_len: 21"), Reason::kBadOptions, "less than the slice_len of 21"},
      {Making("v", "slice_len: 2 episodes: true"), Reason::kBadOptions, "contradicts episodes"},
      {Making("v", "episodes: true end_key { path: 'x' }"), Reason::kSchemaMismatch, "end_key"},
      {Making("v", by_value), Reason::kBadRequest, "priority_key, in a record that is held"},
      {Altering("", by_value), Reason::kBadRequest, "priority_key, in a record that is held"},
      {Altering("", "stream_capacity: 8"), Reason::kBadOptions, "view \"long\""},
      {Altering("", "stream_capacity: 12"), Reason::kBadOptions, "at least 7 of the 19 records"},
      {Altering("", "", {"colour"}), Reason::kBadOptions, "no option \"colour\""},
      {Altering("long", AddedKey("note")), Reason::kBadOptions, "defaults is about storage"},
      {Altering("", "defaults { key { path: 'id' } dtype: D_TYPE_UINT8 value: 'x' }"),
       Reason::kBadOptions, "in the schema already"},
      {Altering("", "defaults { key { path: 'episode' } dtype: D_TYPE_UINT8 value: 'x' }"),
       Reason::kBadOptions, "would become a boundary key"},
      {Altering("v", "slice_len: 3"), Reason::kNotFound, "no view \"v\""},
      {Dropping("default"), Reason::kBadRequest, "only with its table"}};
  for (const auto& [edit, reason, words] : refusals) {
    EXPECT_TRUE(Fails(Change(*table, edit), reason, words)) << words;
    EXPECT_EQ(state(), before) << words;
    EXPECT_EQ(table.world().budget.used(), memory) << words;
  }
}

TEST(Views, ChangesThatDoNotFitIntoMemoryChangeNothing) {
  TestTable table("stream_capacity: 100000 slice_len: 1", size_t{4} << 20);
  while (table.Write("a", Episodes(std::vector<int>(50, 1))).ok()) {
  }
  const auto before = table->definition();
  const size_t memory = table.world().budget.used();
  for (const Edit& edit : {Making("v", "fallback: FALLBACK_PRIORITY"),
                           Making("v", "episodes: true"), Altering("", AddedKey("note"))}) {
    EXPECT_TRUE(Fails(Change(*table, edit), Reason::kNoRoom, "does not fit into memory"));
    EXPECT_EQ(table->definition(), before);
    EXPECT_EQ(table.world().budget.used(), memory);
  }
}

TEST(Views, ATableHasAtMost64) {
  TestTable table("stream_capacity: 9");
  for (int i = 1; i < 64; ++i) Ok(Change(*table, Making(absl::StrCat("v", i), "")));
  EXPECT_TRUE(Fails(Change(*table, Making("more", "")), Reason::kTooMany, "64 views"));
  Ok(Change(*table, Making("v1", "")));
}

TEST(Views, ALearnerThatWaitsIsToldWhenItsViewIsDropped) {
  TestTable table("stream_capacity: 9");
  Ok(Change(*table, Making("v", "slice_len: 3")));
  const auto waiter = std::make_shared<CountingWaiter>();
  const SampleRequest request{.slices = 1, .view = "v"};
  ASSERT_TRUE(Fails(table.Sample(request, waiter), Reason::kTimeout, "the table is empty"));
  Ok(Change(*table, Dropping("v")));
  EXPECT_EQ(waiter->wakes, 1);
  EXPECT_TRUE(Fails(table.Sample(request, waiter), Reason::kNotFound, "\"v\": it was dropped"));
}

TEST(Views, AWriteIsToldWhenAnotherViewHoldsItBack) {
  TestTable table("stream_capacity: 99");
  for (const char* name : {"a", "b"})
    Ok(Change(*table, Making(name, "samples_per_insert: 1 ratio_tolerance: 5")));
  const Ownership owned = table.Reopen("env");
  const Chunk chunk = table.MakeChunk(Steps(10), {{0, 10}});
  Ok(table.Write(owned, chunk));
  const auto waiter = std::make_shared<CountingWaiter>();
  ASSERT_TRUE(Fails(table.Write(owned, chunk, waiter), Reason::kTimeout, "view \"a\""));
  Ok(table.Sample({.slices = 1, .view = "a"}));
  EXPECT_EQ(waiter->wakes, 0);
  Ok(table.Sample({.slices = 9, .view = "a"}));
  EXPECT_EQ(waiter->wakes, 1);
  ASSERT_TRUE(Fails(table.Write(owned, chunk, waiter), Reason::kTimeout, "view \"b\""));
  Ok(Change(*table, Dropping("b")));
  Ok(table.Write(owned, chunk, waiter));
}

TEST(Views, BoundaryKeysAreInheritedOnlyWhenAViewFirstNeedsThem) {
  TestTable table("stream_capacity: 9 slice_len: 2");
  Ok(Change(*table, Making("slices", "slice_len: 3")));
  Ok(Change(*table, Making("steps", "")));
  Ok(Change(*table, Altering("", "traj_key { path: 'id' }")));
  const auto has_ids = [&](const char* view) {
    return table->definition()->Find(view)->options.has_traj_key();
  };
  // A learner that starts again still joins its view.
  Ok(Change(*table, Making("slices", "slice_len: 3")));
  for (const char* view : {"slices", "steps"}) Ok(Change(*table, Altering(view, "slice_len: 4")));
  EXPECT_FALSE(has_ids("slices"));
  EXPECT_TRUE(has_ids("steps"));
  Ok(Change(*table, Altering("slices", "", {"traj_key"})));
  EXPECT_TRUE(has_ids("slices"));
}

TEST(AddedKeys, CanGivePrioritiesAndBoundariesInTheChangeThatAddsThem) {
  TestTable table("stream_capacity: 9 slice_len: 1");
  Ok(table.Write("a", Steps(3)));
  const Edit edit = Altering("", AddedKey("number") +
                                     "episodes: true end_key { path: 'number' } "
                                     "fallback: FALLBACK_PRIORITY priority_key { path: 'number' }");
  // The change waits for its last step, so that this write reaches the new index without the key.
  TableChange change(*table, {edit});
  {
    const Turns::Turn turn = Ok(Table::Lock(*table).TakeTurn(Turns::Kind::kShared, {}).OrTimeout());
    ASSERT_NE(change.Run({}).waiting(), nullptr);
    Ok(table.Write("a", Steps(2, 3)));
  }
  Ok(change.Run({}).OrTimeout());
  EXPECT_THAT(table.SampleStarts(5), ElementsAre(0, 1, 2, 3, 4));
  const ReadResult read =
      Ok(ReadStream(*table, {.stream = "a", .priorities = true}, {}).OrTimeout());
  EXPECT_THAT(read.priorities, Each(testing::DoubleNear(kAddedValue, 1e-6)));
  EXPECT_EQ(read.priorities.size(), 5);
}

}  // namespace
}  // namespace replayring

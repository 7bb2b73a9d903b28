// Storing each frame once changes no result.

#include <thread>

#include "tests/table/film.h"

namespace replayring {
namespace {

const std::vector<std::string> kFilmStreams = {"a", "b", "c"};

struct FilmTable {
  FilmTable(const Schema& schema, const std::string& options)
      : table(std::make_unique<TableState>(0, "t", Ok(NormalizeOptions(ParseOptions(options))),
                                           world.environment),
              world.environment),
        proposed(table.ProposeSchema(schema).status()) {
    if (proposed.ok()) Reopen();
  }

  void Reopen(const std::vector<std::string>& streams = kFilmStreams) {
    owned = Ok(OpenStreams(table, {streams, world.environment.entropy()}, {}).OrTimeout());
  }

  TestWorld world;
  Table table;
  absl::Status proposed;
  Ownership owned;
};

void ExpectSameBatch(Dice& dice, Table& plain, Table& shared) {
  const std::string view = RandomView(dice, plain.Describe());
  const v1::TableOptions options = plain.definition()->Find(view)->options;
  SampleRequest request = RandomRequest(dice, view, options, Ok(plain.Offer(view)).epoch());
  if (dice.OneIn(4)) request.keys = {dice.OneIn(2) ? Key{"next"} : Key{"obs"}};
  if (dice.OneIn(3)) request.pad_value = 9;
  if (ServesTransitions(options) && dice.OneIn(2)) request.n_step = {1 + dice.Below(5)};
  const absl::StatusOr<Batch> expected = SampleBatch(plain, request, {}).OrTimeout();
  std::string lent(dice.OneIn(2) ? 1 << 20 : 0, 0);
  request.lent = lent;
  const absl::StatusOr<Batch> batch = SampleBatch(shared, request, {}).OrTimeout();
  ASSERT_EQ(batch.status(), expected.status());
  if (batch.ok()) {
    ASSERT_TRUE(batch->Records().Leaves() == expected->Records().Leaves());
  }
}

TEST(SharedFrames, GiveTheBytesOfATableWithoutThem) {
  const Variety variety{.pacing = false, .max_bytes = false};
  for (int64_t seed = 0; seed < Rounds(60, 3000) && !HasFailure(); ++seed) {
    Dice dice(seed);
    Film film(dice);
    std::string options = RandomSampling(dice, variety);
    options += RandomLimits(dice, variety) + film.compression();
    SCOPED_TRACE(absl::StrCat("seed ", seed, ", ", options, film.sharing()));
    FilmTable plain(film.schema(), options);
    FilmTable shared(film.schema(), options + film.sharing());
    for (int step = 0; step < 80 && !HasFailure(); ++step) {
      const int64_t choice = dice.Below(40);
      const std::vector<Chunk::Run> runs = RandomRuns(dice, 3);
      const std::vector<int64_t> values =
          choice < 18 ? film.Shoot(dice, runs) : std::vector<int64_t>();
      const Edit edit = RandomEdit(dice, plain.table.Describe(), variety);
      for (FilmTable* one : {&plain, &shared}) {
        if (choice < 18) Ok(film.Write(one->table, one->owned, runs, values));
        if (choice == 18) Ok(one->table.EndStreams());
        if (choice == 19) Ok(one->table.Clear({}).OrTimeout());
        if (choice == 20) Ok(one->table.DropStream("b", {}).OrTimeout());
        if (choice == 20 || choice == 21) one->Reopen();
        if (choice >= 22 && choice < 27) Change(one->table, edit, /*may_evict=*/true).IgnoreError();
      }
      if (choice >= 27) ExpectSameBatch(dice, plain.table, shared.table);
      if (step % 8 == 7) {
        ASSERT_EQ(film.Check(shared.table), plain.table.Stats().size());
      }
    }
    Ok(shared.table.Clear({}).OrTimeout());
    EXPECT_EQ(shared.table.Stats().bytes(), 0);
  }
}

TEST(SharedFrames, SurviveEvictionsAndGapsThatComeInTheMiddleOfAWrite) {
  for (int64_t seed = 0; seed < Rounds(6, 100); ++seed) {
    Dice dice(seed);
    Film film(dice);
    FilmTable shared(film.schema(), "stream_capacity: 50 max_records: 3" + film.sharing());
    std::vector<std::vector<int64_t>> writes[2];
    for (int i = 0; i < 600; ++i)
      writes[i % 2].push_back(film.Shoot(dice, {{static_cast<uint32_t>(i % 2), 3}}));
    const auto write = [&](uint32_t stream) {
      for (const std::vector<int64_t>& values : writes[stream]) {
        Ok(film.Write(shared.table, shared.owned, {{stream, 3}}, values));
        if (values[0] % 7 == 0) Ok(shared.table.EndStreams());
        film.Check(shared.table);
      }
    };
    std::thread other(write, 1);
    write(0);
    other.join();
    EXPECT_EQ(film.Check(shared.table), 3);
  }
}

// Frames of 1,000 bytes, of which record i has numbers i to i + 3, and the next ones beside them.
absl::Status WriteSteadyFrames(FilmTable& into, int64_t first, int64_t count) {
  std::vector<int64_t> columns[2];
  for (int64_t i = 0; i < count * 8; ++i)
    columns[i % 2].insert(columns[i % 2].end(), 125, first + i / 8 + i % 8 / 2 + i % 2);
  Chunk chunk({Tensor::Of<int64_t>(columns[1], {count, 4, 125}),
               Tensor::Of<int64_t>(columns[0], {count, 4, 125})},
              {{0, count}}, 0);
  return WriteChunk(into.table, into.owned, chunk, {}).OrTimeout().status();
}

Schema SteadySchema(std::vector<Field> more = {}) {
  more.insert(more.end(),
              {{{"next_obs"}, DType::kInt64, {4, 125}}, {{"obs"}, DType::kInt64, {4, 125}}});
  return Ok(Schema::Create(std::move(more), TensorDict()));
}

const std::string kTwins =
    "stream_capacity: 1000 next_of { key { path: 'next_obs' } of { path: 'obs' } }";

std::string Stacking(const std::string& key, int count, int axis = 0) {
  return absl::StrCat(" frame_stack { key { path: '", key, "' } count: ", count, " axis: ", axis,
                      " }");
}

TEST(SharedFrames, AreCountedOnceTowardsMaxBytes) {
  FilmTable shared(SteadySchema(), kTwins + Stacking("obs", 4) + " max_bytes: 104000");
  for (int64_t first = 0; first < 600; first += 3) Ok(WriteSteadyFrames(shared, first, 3));
  // A row has a frame, 8 links of 2 bytes and a length of 4. Four evicted rows stay, less their
  // lengths.
  EXPECT_EQ(shared.table.Stats().size(), 97);
  EXPECT_EQ(shared.table.Stats().bytes(), 97 * 1020 + 4 * 1016);
  EXPECT_THAT(shared.world.warnings, testing::IsEmpty());
}

TEST(SharedFrames, ThatNeverRepeatAreWarnedOfOnce) {
  for (const std::string& stacking : {Stacking("obs", 2), Stacking("obs", 5, -1)}) {
    FilmTable shared(SteadySchema(), kTwins + stacking);
    for (int64_t first = 0; first < 900; first += 100) Ok(WriteSteadyFrames(shared, first, 100));
    EXPECT_THAT(shared.world.warnings,
                testing::ElementsAre(testing::HasSubstr("the axis or the count")));
  }
  FilmTable shared(SteadySchema(), kTwins);
  for (int64_t first = 0; first < 900; first += 3) Ok(WriteSteadyFrames(shared, first, 1));
  EXPECT_THAT(shared.world.warnings,
              testing::ElementsAre(testing::HasSubstr("next_of may be wrong")));
}

TEST(SharedFrames, RefuseOptionsThatDoNotFitTheSchema) {
  const Schema schema =
      SteadySchema({{{"short"}, DType::kInt64, {4}}, {{"words"}, DType::kString, {4}}});
  const auto pair = [](const std::string& key, const std::string& of) {
    return absl::StrCat(" next_of { key { path: '", key, "' } of { path: '", of, "' } }");
  };
  const std::pair<std::string, std::string> cases[] = {
      {Stacking("obs", 3), "cannot be 3 frames along axis 0, whose size is 4"},
      {Stacking("obs", 4, 2), "has no axis 2"},
      {Stacking("obs", 4, -3), "has no axis -3"},
      {Stacking("words", 4), "must be numbers"},
      {Stacking("nothing", 4), "nothing"},
      {Stacking("obs", 4) + Stacking("next_obs", 2), "is stacked in two ways"},
      {pair("short", "obs"), "differs from its twin"},
      {pair("obs", "next_obs"), "may have only one twin"},
      {pair("short", "short"), "may have only one twin"},
      {" next_of { key { path: 'short' } }", "has a twin of its name"},
      {AddedKey("number") + Stacking("number", 1), "must not have a default"},
      {" slice_len: 2 traj_key { path: 'obs' }", "can be no boundary"},
      {Stacking("obs", 4) + " max_bytes: 30000", "whose frames it may repeat"},
      {" compression { key { path: 'obs' } codec: 1 } compression { key { path: 'next_obs' } "
       "codec: 2 }",
       "the codec of its twin"}};
  for (const auto& [options, message] : cases) {
    EXPECT_THAT(std::string(FilmTable(schema, kTwins + options).proposed.message()),
                testing::HasSubstr(message));
  }
}

TEST(SharedFrames, CanBeNeitherPatchedNorAltered) {
  FilmTable shared(SteadySchema(), kTwins);
  Ok(WriteSteadyFrames(shared, 0, 1));
  TensorDict patch({1});
  Ok(patch.Set({"next_obs"}, Tensor::Full(DType::kInt64, {1, 4, 125}, 1)));
  EXPECT_THAT(
      std::string(
          Update(shared.table, {Tensor::Full(DType::kInt64, {1, 2}, 0), patch}).status().message()),
      testing::HasSubstr("cannot be patched"));
  EXPECT_THAT(
      std::string(Change(shared.table, Altering("", Stacking("obs", 4))).status().message()),
      testing::HasSubstr("frame_stack cannot be altered"));
}

// The step at which each return ends is found again in the records that the table gives.
TEST(Returns, AreThoseOfTheRecordsUpToABoundaryAGapOrTheEnd) {
  for (int64_t seed = 0; seed < Rounds(20, 500) && !HasFailure(); ++seed) {
    Dice dice(seed);
    Film film(dice);
    const bool has_ids = dice.OneIn(2);
    FilmTable shared(film.schema(),
                     absl::StrCat("stream_capacity: 30", has_ids ? " traj_key { path: 'id' }" : "",
                                  film.sharing()));
    for (int i = 0; i < 12; ++i) {
      const std::vector<Chunk::Run> runs = RandomRuns(dice, 3);
      Ok(film.Write(shared.table, shared.owned, runs, film.Shoot(dice, runs)));
      if (dice.OneIn(4)) Ok(shared.table.EndStreams());
    }
    const NStep n_step{1 + dice.Below(6), 0.5};
    const Batch batch =
        Ok(SampleBatch(shared.table, {.slices = 40, .n_step = n_step}, {}).OrTimeout());
    const TensorDict got = batch.Records();
    for (int i = 0; i < 40; ++i) {
      const std::string& name =
          batch.slices.stream_names(static_cast<int>(batch.slices.streams(i)));
      const int64_t start = batch.slices.starts(i);
      const v1::StreamInfo stream = shared.table.ListStreams()[name[0] - 'a'];
      const TensorDict rest =
          Ok(ReadStream(shared.table, {name, start, start + n_step.n}, {}).OrTimeout()).records;
      const auto at = [&](const Key& key, int64_t row) {
        return Values<double>(rest.At(key).Cast(DType::kFloat64))[row];
      };
      int64_t k = 1;
      double reward = at({"next", "reward"}, 0);
      for (; k < rest.batch_size()[0] && at({"next", "done"}, k - 1) == 0 &&
             at({"is_init"}, k) == 0 && (!has_ids || at({"id"}, k) == at({"id"}, 0)) &&
             std::ranges::count(stream.gaps(), start + k) == 0;
           ++k)
        reward += std::pow(0.5, k) * at({"next", "reward"}, k);
      EXPECT_EQ(Values<int64_t>(got.At({"steps_to_next_obs"}))[i], k);
      EXPECT_EQ(Values<float>(got.At({"gamma"}))[i], std::pow(0.5, k));
      EXPECT_EQ(Values<float>(got.At({"next", "reward"}))[i], reward);
      for (const auto& [key, column] : rest.Leaves()) {
        if (key.back() == "reward") continue;
        EXPECT_TRUE(got.At(key).Rows(i, 1) == column.Rows(key[0] == "next" ? k - 1 : 0, 1))
            << KeyName(key);
      }
    }
  }
}

}  // namespace
}  // namespace replayring

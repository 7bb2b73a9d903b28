#include "server/schema/options.h"

#include "server/schema/definition.h"
#include "server/schema/edits.h"
#include "server/table/catalog.h"
#include "tests/table/test_table.h"

namespace replayring {
namespace {

TEST(Options, ImpossibleOnesAreRefusedByName) {
  const std::pair<const char*, const char*> cases[] = {
      {"slice_len: 9", "stream_capacity is 8, less than the slice_len of 9"},
      {"slice_len: 0", "slice_len must be at least 1"},
      {"slice_len: 4 max_records: 3", "max_records is 3"},
      {"max_bytes: 0", "max_bytes must be at least 1"},
      {"slice_len: 4 end_key { path: 'a' } end_keys { path: 'b' }", "exclude each other"},
      {"slice_len: 4 traj_key {}", "traj_key: a key must not be empty"},
      {"slice_len: 4 pad_output: true", "pad_output needs strict_length=False"},
      {"slice_len: 4 span_right: 4", "span must be from 0 to slice_len - 1"},
      {"slice_len: 4 span_left: -1", "span must be from 0"},
      {"slice_len: 4 fallback: FALLBACK_NONE fresh: false", "fresh=False contradicts"},
      {"slice_len: 4 fallback: FALLBACK_NONE samples_per_insert: 1", "pacing"},
      {"slice_len: 4 fallback: 9", "fallback 9 is unknown"},
      {"slice_len: 4 fallback: FALLBACK_PRIORITY span_left: 1", "on the right only"},
      {"slice_len: 4 cross_episodes: true end_key { path: 'a' }", "contradicts cross_episodes"},
      {"cross_episodes: true", "cross_episodes needs slice_len"},
      {"priority_beta: 1", "priority_beta needs fallback"},
      {"fallback: FALLBACK_PRIORITY priority_alpha: nan", "priority_alpha must be"},
      {"samples_per_insert: inf", "samples_per_insert must be positive and finite"},
      {"samples_per_insert: 1 ratio_tolerance: 0", "ratio_tolerance must be positive"},
      {"ratio_tolerance: 5", "needs samples_per_insert"},
      {"min_size: -1", "min_size must be at least 0"},
  };
  for (const auto& [options, words] : cases) {
    EXPECT_TRUE(Fails(NormalizeOptions(ParseOptions(absl::StrCat("stream_capacity: 8 ", options))),
                      Reason::kBadOptions, words))
        << options;
  }
}

TEST(Options, OneFromANewerClientIsNotIgnored) {
  v1::TableOptions options = ParseOptions("stream_capacity: 8");
  v1::TableOptions::GetReflection()->MutableUnknownFields(&options)->AddVarint(99, 1);
  EXPECT_TRUE(Fails(NormalizeOptions(options), Reason::kBadOptions, "needs a newer daemon"));
}

TEST(Options, KeysThatTheSchemaLacksAreRefusedWithThoseThatItHas) {
  const Schema schema = Ok(Schema::Of(MakeRecords({}), 1));
  for (const char* option : {"end_key", "end_keys", "traj_key", "init_key",
                             "fallback: FALLBACK_PRIORITY priority_key"}) {
    const v1::TableOptions options = Ok(NormalizeOptions(
        ParseOptions(absl::StrCat("stream_capacity: 8 slice_len: 2 ", option, " { path: 'x' }"))));
    EXPECT_TRUE(Fails(Definition::Create(FirstDefinition(options), &schema),
                      Reason::kSchemaMismatch, R"(which has "id", "is_init", ("next", "done"))"))
        << option;
  }
}

TEST(Catalog, CreatingATableAgainNeedsTheSameOptions) {
  TestWorld world;
  Catalog catalog(world.environment);
  const auto create = [&](const char* options) {
    return catalog.Create("t", ParseOptions(options), {});
  };
  const auto table = Ok(create("stream_capacity: 8 slice_len: 2"));
  EXPECT_EQ(Ok(create("stream_capacity: 8 slice_len: 2 fresh: true fallback: 1")), table);
  EXPECT_TRUE(Fails(create("stream_capacity: 8 slice_len: 3 init_key {} fallback: 2"),
                    Reason::kOptionsDiffer,
                    R"(slice_len is 2, not 3; init_key is "is_init", not off; )"
                    "fallback is trajectory, not window"));
}

}  // namespace
}  // namespace replayring

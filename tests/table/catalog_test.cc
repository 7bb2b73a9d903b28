// How a table follows the configuration file, and the other shards.

#include "server/table/catalog.h"

#include <google/protobuf/text_format.h>

#include "common/wire/envelope.h"
#include "server/service/daemon.h"
#include "server/service/methods.h"
#include "tests/table/test_table.h"

namespace replayring {
namespace {

v1::CreateTableRequest ParseTable(const std::string& text) {
  v1::CreateTableRequest request;
  RR_CHECK(google::protobuf::TextFormat::ParseFromString(text, &request));
  if (request.table().empty()) request.set_table("t");
  return request;
}

class Following : public testing::Test {
 protected:
  absl::Status Configure(const std::vector<std::string>& texts) {
    std::vector<v1::CreateTableRequest> tables;
    std::ranges::transform(texts, std::back_inserter(tables), ParseTable);
    return daemon.catalog.Configure(tables);
  }

  absl::Status Copy(const std::string& text) {
    const auto method =
        std::ranges::find(UnaryMethods(), absl::string_view("CreateTable"), &UnaryMethod::name);
    RR_ASSIGN_OR_RETURN(
        const Answer answer,
        method->serve(daemon, {}, Seal(ParseTable("copy: true " + text)), {}).OrTimeout());
    return std::get<WaitingCall>(answer).attempt({}).OrTimeout().status();
  }

  void Write(int records) {
    Ok(table().ProposeSchema(Ok(Schema::Of(MakeRecords({}), 1))));
    const Ownership owned = Ok(OpenStreams(table(), {{"a"}, 1}, {}).OrTimeout());
    Chunk chunk = MakeChunk(table(), Steps(records), {{0, records}}, 0);
    Ok(WriteChunk(table(), owned, chunk, {}).OrTimeout());
  }

  Table& table() const { return *Ok(daemon.catalog.Find("t")); }
  v1::TableOptions options() const { return table().Describe().options(); }
  v1::TableOptions view() const { return table().Describe().views().at(0).options(); }

  TestWorld world;
  Daemon daemon{world.environment};
};

TEST_F(Following, OnlyWhatTheFileHasChangedIsAltered) {
  const std::string long_view = "views { name: 'v' options { slice_len: 8 } }";
  Ok(Configure({"options { stream_capacity: 9 slice_len: 2 }" + long_view}));
  Ok(Change(table(), Altering("v", "slice_len: 3")));
  Ok(Change(table(), Altering("", "stream_capacity: 5 traj_key { path: 'id' }")));
  const auto altered = table().definition();
  Ok(Configure({"options { stream_capacity: 9 slice_len: 2 }" + long_view}));
  EXPECT_EQ(table().definition(), altered);

  Ok(Configure({"options { stream_capacity: 9 slice_len: 4 min_size: 1 }" + long_view}));
  EXPECT_EQ(options().slice_len(), 4);
  EXPECT_EQ(options().stream_capacity(), 5);
  EXPECT_EQ(view().slice_len(), 3);
  Ok(Configure({"options { stream_capacity: 9 slice_len: 4 }"}));
  EXPECT_EQ(options().min_size(), 0);
  EXPECT_EQ(table().Describe().views_size(), 1);
}

TEST_F(Following, AFileThatWouldEvictChangesNoTable) {
  Ok(Configure({"table: 's' options { stream_capacity: 9 }", "options { stream_capacity: 9 }"}));
  Write(9);
  EXPECT_TRUE(Fails(
      Configure({"table: 'new' options { stream_capacity: 1 }",
                 "table: 's' options { stream_capacity: 20 }", "options { stream_capacity: 5 }"}),
      Reason::kBadOptions, "would evict at least 4"));
  EXPECT_EQ(daemon.catalog.List().size(), 2);
  EXPECT_FALSE(Ok(daemon.catalog.Find("s"))->Describe().has_created_with());
  EXPECT_EQ(table().Stats().size(), 9);
}

TEST_F(Following, AFileMayAddAKeyAndAViewThatNeedsIt) {
  Ok(Configure({"options { stream_capacity: 9 }"}));
  Write(3);
  Ok(Configure({"options { stream_capacity: 9" + AddedKey("number") +
                "} views { name: 'v' options { episodes: true end_key { path: 'number' } } }"}));
  EXPECT_EQ(table().Stats().views(0).fresh_queued(), 3);
}

TEST_F(Following, ACopyTakesAlterationsAndViewsUnlessItHasItsOwn) {
  const auto shard = [](int capacity, int length) {
    return absl::StrCat(
        "created_with { stream_capacity: 9 } options { stream_capacity: ", capacity,
        " } views { name: 'v' created_with { slice_len: 2 } options { slice_len: ", length, " } }");
  };
  Ok(Copy(shard(20, 3)));
  EXPECT_EQ(table().Describe().created_with().stream_capacity(), 9);
  EXPECT_EQ(table().Describe().views(0).created_with().slice_len(), 2);
  Ok(Copy(shard(30, 4)));
  EXPECT_EQ(options().stream_capacity(), 20);
  EXPECT_EQ(view().slice_len(), 3);
  Ok(Change(table(), Dropping("v")));
  Ok(Copy(shard(20, 3)));
  EXPECT_EQ(table().Describe().views_size(), 0);
  EXPECT_TRUE(Fails(Copy("options { stream_capacity: 7 }"), Reason::kOptionsDiffer, "capacity"));
}

TEST_F(Following, ACopyLeavesOutAnAlterationThatWouldEvict) {
  Ok(Copy("options { stream_capacity: 9 }"));
  Write(9);
  Ok(
      Copy("created_with { stream_capacity: 9 } options { stream_capacity: 5 } "
           "views { name: 'v' options { slice_len: 2 } }"));
  EXPECT_EQ(table().Stats().size(), 9);
  EXPECT_FALSE(table().Describe().has_created_with());
  EXPECT_EQ(view().slice_len(), 2);
}

}  // namespace
}  // namespace replayring

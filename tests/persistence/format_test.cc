// What format 2 saves, and the upgrade from format 1.

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "absl/strings/str_join.h"
#include "server/persistence/salvage.h"
#include "tests/persistence/test_daemon.h"

namespace replayring {
namespace {

FakeFolder::Files ReadReleasedFolder() {
  FakeFolder::Files files;
  for (const auto& file :
       std::filesystem::directory_iterator(SOURCE_PATH "/tests/formats/format-1")) {
    files[file.path().filename()] =
        (std::ostringstream() << std::ifstream(file.path()).rdbuf()).str();
  }
  return files;
}

// All that a client can see of a folder's tables and parameters, with a seeded table's next batch.
std::string DescribeContents(const FakeFolder::Files& files) {
  FakeFolder folder(files);
  const TestDaemon daemon(folder);
  Ok(daemon.started);
  std::string text;
  const auto add = [&](const TensorDict& records) {
    for (const auto& [key, leaf] : records.Leaves())
      absl::StrAppend(&text, leaf.bytes().Flatten().view());
  };
  for (const std::shared_ptr<Table>& table : daemon.catalog.List()) {
    text += table->Stats().DebugString();
    for (const v1::StreamInfo& stream : table->ListStreams()) {
      const ReadResult read =
          Ok(ReadStream(*table, {.stream = stream.name(), .priorities = true}, {}).OrTimeout());
      absl::StrAppend(&text, stream.name(), read.positions.start,
                      absl::StrJoin(read.priorities, ","), absl::StrJoin(stream.gaps(), ","));
      add(read.records);
    }
    if (table->definition()->options().has_seed())
      add(Ok(SampleBatch(*table, {30}, {}).OrTimeout()).Records());
  }
  for (const auto& [name, set] : daemon.parameters.List())
    absl::StrAppend(&text, name, set->data.view());
  return text;
}

TEST(Formats, ACrashAtAnyStepOfTheUpgradeLosesNothing) {
  const std::string expected = DescribeContents(ReadReleasedFolder());
  ASSERT_THAT(expected, testing::HasSubstr("step 6"));
  std::mt19937_64 random(1);
  FakeFolder folder(ReadReleasedFolder());
  std::set<std::string> first_lines;
  folder.before_step = [&] {
    for (int i = 0; i < 4; ++i) {
      const FakeFolder::Files files = folder.AfterPowerLoss(random);
      first_lines.insert(files.at("checkpoint").substr(0, files.at("checkpoint").find('\n')));
      ASSERT_EQ(DescribeContents(files), expected);
    }
  };
  TestDaemon daemon(folder);
  Ok(daemon.checkpointer->Run());
  EXPECT_THAT(first_lines,
              testing::ElementsAre("replayring data format 1", "replayring data format 2"));
}

class LongLists : public testing::Test {
 protected:
  // Episodes of uneven lengths, each of which has a trajectory and a place in the fresh queue.
  LongLists() {
    daemon.Create("stream_capacity: 99999 slice_len: 2");
    std::vector<int> lengths(4000);
    for (size_t i = 0; i < lengths.size(); ++i) lengths[i] = 3 + 2 * static_cast<int>(i % 2);
    Ok(daemon.Write(Ok(daemon.Open({{"a"}, 1})), 0, Episodes(lengths)));
    Ok(daemon.checkpointer->Run());
  }

  size_t BytesOfACheckpoint(TestDaemon& of) {
    const FakeFolder::Files before = folder.Visible();
    Ok(of.checkpointer->Run());
    size_t written = 0;
    for (const auto& [name, bytes] : folder.Visible()) {
      if (!before.contains(name) || before.at(name) != bytes) written += bytes.size();
    }
    return written;
  }

  FakeFolder folder;
  TestDaemon daemon{folder};
};

TEST_F(LongLists, ACheckpointOfAnUnchangedTableWritesAlmostNothing) {
  EXPECT_LT(BytesOfACheckpoint(daemon), 2000);
  Ok(daemon.Sample({1, {{"id"}}}));
  EXPECT_GT(BytesOfACheckpoint(daemon), 20'000);
  TestDaemon restarted(folder);
  EXPECT_LT(BytesOfACheckpoint(restarted), 2000);
  EXPECT_EQ(restarted.table().Stats().fresh_queued(), 5999);
}

TEST_F(LongLists, ASalvageNeedsOnlyOneOfTheTwoCopies) {
  for (const char* name : {"streams-0000000002", "streams-0000000003"}) {
    FakeFolder::Files files = folder.Visible();
    files.at(name)[99] ^= 1;
    FakeFolder damaged(files);
    EXPECT_THAT(std::string(TestDaemon(damaged).started.status().message()),
                testing::HasSubstr(name));
    FakeFolder target;
    const TestWorld world;
    const Inspection salvaged = Ok(Salvage(damaged, target, world.environment, NoProgress));
    EXPECT_EQ(salvaged.tables.at(0).size(), 16'000);
    EXPECT_EQ(salvaged.tables.at(0).fresh_queued(), 6000);
  }
}

}  // namespace
}  // namespace replayring

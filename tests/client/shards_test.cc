// The C++ client against real shards.

#include <google/protobuf/text_format.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "client/cpp/client.h"
#include "client/cpp/split.h"
#include "tests/client/daemon_process.h"
#include "tests/client/records.h"

namespace replayring::client {
namespace {

using testing::ElementsAre;

// The stream that each of three shards gets, as the Python tests find too.
const std::vector<std::string> kNames = {"env-2", "env-6", "env-0"};

TEST(Split, FollowsTheSharedVectors) {
  const auto cases = nlohmann::json::parse(std::ifstream(VECTORS_PATH "/split.json"));
  ASSERT_FALSE(cases.empty());
  for (const auto& one : cases) {
    std::vector<v1::Offer> offers;
    for (const auto& fields : one["offers"]) {
      v1::Offer& offer = offers.emplace_back();
      offer.set_fresh_queued(fields.value("fresh_queued", 0));
      offer.set_fallback_weight(fields.value("fallback_weight", 0.0));
      offer.set_held_back(fields.value("held_back", false));
      if (fields.contains("allowance")) offer.set_allowance(fields["allowance"]);
      if (fields.contains("epoch")) offer.set_epoch(fields["epoch"]);
      offer.set_epoch_left(fields.value("epoch_left", 0));
    }
    size_t drawn = 0;
    Demand demand{one["slices"], one["fresh"], one.value("at_least", one["slices"])};
    if (one.contains("epoch")) demand.epoch = one["epoch"].get<uint64_t>();
    const auto shares =
        Split(offers, demand, [&]() -> double { return one["uniforms"].at(drawn++); });
    nlohmann::json actual;
    for (const Share& share : shares.value_or(std::vector<Share>()))
      actual.push_back({share.slices, share.max_fresh});
    EXPECT_EQ(actual.dump(), one["shares"].dump()) << one["name"].dump();
  }
}

class ShardsTest : public testing::Test {
 protected:
  ShardsTest() {
    std::filesystem::create_directories(folder);
    for (size_t shard = 0; shard < 3; ++shard) Start(shard, 3);
  }
  ~ShardsTest() override {
    daemons.clear();
    std::filesystem::remove_all(folder);
  }

  std::string Address(size_t shard) const {
    return absl::StrCat("unix:", folder, "/socket-", shard);
  }

  void Start(size_t shard, size_t count) {
    std::vector<std::string> addresses;
    addresses.reserve(count);
    for (size_t i = 0; i < count; ++i) addresses.push_back(Address(i));
    daemons.erase(shard);
    daemons.try_emplace(shard, Address(shard),
                        std::vector<std::string>{"--shard-index", absl::StrCat(shard), "--shards",
                                                 absl::StrJoin(addresses, ","), "--data-dir",
                                                 absl::StrCat(folder, "/", shard)});
  }

  Table Filled(const std::string& text, const std::vector<int64_t>& counts) {
    v1::TableOptions options;
    RR_CHECK(
        google::protobuf::TextFormat::ParseFromString("stream_capacity: 10000 " + text, &options));
    const Table table = Ok(client.CreateTable("t", options));
    for (size_t shard = 0; shard < counts.size(); ++shard) {
      Writer writer = Ok(table.OpenWriter(kNames[shard]));
      Ok(writer.Extend(Records(0, {counts[shard]})));
      Ok(writer.Close());
    }
    return table;
  }

  static std::map<std::string, int> CountStreams(const Batch& batch) {
    std::map<std::string, int> counts;
    for (const Batch::Slice& slice : batch.slices) ++counts[slice.stream];
    return counts;
  }

  const std::string folder = absl::StrCat(testing::TempDir(), "shards-", getpid());
  std::map<size_t, DaemonProcess> daemons;
  Client client{Address(1)};
};

TEST_F(ShardsTest, FreshWindowsComeFirstAndTheRestByEachShardsStarts) {
  const Table table = Filled("slice_len: 2", {2, 4, 7});
  const Batch batch = Ok(table.Sample(10'006));
  std::map<std::string, int> counts = CountStreams(batch);
  EXPECT_NEAR(counts[kNames[0]], 1001, 160);
  EXPECT_NEAR(counts[kNames[1]], 3002, 250);
  const std::vector<int64_t> values = ValuesOf(batch.data);
  for (size_t i = 0; i < batch.slices.size(); ++i) {
    ASSERT_EQ(batch.slices[i].fresh, i < 6);
    ASSERT_EQ(values[2 * i + 1], batch.slices[i].start + 1);
  }
  EXPECT_EQ(Ok(table.Stats()).size(), 13);
  for (const v1::StreamInfo& stream : Ok(table.Streams()))
    EXPECT_EQ(stream.name(), kNames[stream.id() >> 48]);
}

TEST_F(ShardsTest, ShortSlicesTextsAndUpdatesKeepTheirRows) {
  const Table table = Filled("slice_len: 3 strict_length: false", {});
  VectorWriter writer = Ok(table.OpenVectorWriter(kNames));
  TensorDict records = Records(0, {3, 2});
  Ok(records.Set({"text"}, Tensor::OfText({"0", "1", "2", "3", "4", "5"}, {3, 2})));
  Ok(writer.Extend(records,
                   Tensor::Of<bool>({true, true, true, false, true, true}).Reshape({3, 2})));
  Ok(writer.Flush());
  const Batch batch = Ok(table.Sample(50));
  std::vector<std::string> texts;
  for (const int64_t value : ValuesOf(batch.data)) texts.push_back(absl::StrCat(value));
  ASSERT_EQ(Texts(batch.data.At({"text"})), texts);
  for (std::string& text : texts) text += "!";
  TensorDict patch(batch.data.batch_size());
  Ok(patch.Set({"text"}, Tensor::OfText(texts, patch.batch_size())));
  EXPECT_THAT(Ok(table.Update(batch.Handles(), patch)), testing::Each(Outcome::kApplied));
  EXPECT_THAT(Texts(Ok(table.Read(kNames[1])).At({"text"})), ElementsAre("2!"));
  EXPECT_THAT(Texts(Ok(table.Read(kNames[2])).At({"text"})), ElementsAre("4!", "5!"));
}

TEST_F(ShardsTest, WeightsAreScaledByTheSmallestPriorityOfAll) {
  const Table table =
      Filled("fallback: FALLBACK_PRIORITY priority_alpha: 1 priority_beta: 1", {1, 1, 1});
  const std::map<std::string, double> priorities = {{kNames[0], 1}, {kNames[1], 2}, {kNames[2], 5}};
  const Batch first = Ok(table.Sample(100));
  std::vector<double> wanted;
  wanted.reserve(first.slices.size());
  for (const Batch::Slice& slice : first.slices) wanted.push_back(priorities.at(slice.stream));
  Ok(table.UpdatePriorities(first.FirstHandles(), Tensor::Of<double>(wanted, {100})));
  const Batch batch = Ok(table.Sample(8000));
  EXPECT_NEAR(CountStreams(batch)[kNames[2]], 5000, 230);
  for (const Batch::Slice& slice : batch.slices)
    ASSERT_NEAR(slice.weight, 1 / priorities.at(slice.stream), 1e-6);
}

TEST_F(ShardsTest, AQueueWaitsForWindowsOnAnyShardAndPacingSkipsIdleOnes) {
  const Table queue = Filled("slice_len: 2 fallback: FALLBACK_NONE", {2, 2});
  EXPECT_FALSE(Ok(queue.CanSample(3)));
  EXPECT_TRUE(Fails(queue.Sample(3, {.timeout = absl::Milliseconds(50)}), Reason::kTimeout,
                    "3 fresh windows"));
  const std::unique_ptr<Prefetcher> batches = queue.Batches(3, 1);
  Ok(Ok(queue.OpenWriter(kNames[2])).Extend(Records(0, {2})));
  EXPECT_EQ(CountStreams(Ok(batches->Next())).size(), 3);
  Ok(client.DropTable("t"));
  EXPECT_TRUE(absl::IsNotFound(batches->Next().status()));

  const Table paced = Filled("samples_per_insert: 1 ratio_tolerance: 1", {100, 10});
  while (Ok(paced.CanSample(1))) Ok(paced.Sample(1));
  EXPECT_EQ(Ok(paced.Stats()).sampled(), 112);
}

TEST_F(ShardsTest, IdleClientsKeepNoThreads) {
  const auto count_threads = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
  };
  const Batch batch = Ok(Filled("fallback: FALLBACK_PRIORITY", {1, 1, 1}).Sample(1));
  const auto before = count_threads();
  constexpr int kClients = 40;
  std::vector<Table> tables;
  for (int i = 0; i < kClients; ++i) {
    const Table& table = tables.emplace_back(Ok(Client(Address(0)).GetTable("t")));
    Ok(Ok(table.UpdatePrioritiesAsync(batch.FirstHandles(), Tensor::Of<float>({1}))).get());
  }
  // gRPC may start a few of its own.
  for (const absl::Time deadline = absl::Now() + absl::Seconds(20);
       count_threads() >= before + kClients / 2; absl::SleepFor(absl::Milliseconds(20))) {
    ASSERT_LT(absl::Now(), deadline) << count_threads() << " threads, after " << before;
  }
  Ok(Ok(tables[0].UpdatePrioritiesAsync(batch.FirstHandles(), Tensor::Of<float>({2}))).get());
}

}  // namespace
}  // namespace replayring::client

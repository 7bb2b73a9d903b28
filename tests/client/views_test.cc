// What only the C++ client's views do. The scenarios cover what all clients share.

#include <google/protobuf/text_format.h>

#include "absl/time/clock.h"
#include "client/cpp/client.h"
#include "client/cpp/parts.h"
#include "tests/client/daemon_process.h"
#include "tests/client/records.h"

namespace replayring::client {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

template <typename Message = v1::TableOptions>
Message FromText(const std::string& text) {
  Message message;
  RR_CHECK(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

class ViewsTest : public testing::Test {
 protected:
  void Store(int64_t records) {
    Writer writer = Ok(table.OpenWriter("a"));
    Ok(writer.Extend(Records(0, {records})));
    Ok(writer.Close());
  }

  DaemonProcess daemon{"127.0.0.1:0", {"--memory-limit", "256MiB"}};
  Client client{daemon.address()};
  Table table = Ok(client.CreateTable("t", FromText("stream_capacity: 9999 slice_len: 2")));
};

TEST_F(ViewsTest, OptionsChangeWithTheirOwnObjectAndSamplesAtOnce) {
  Store(9);
  View copy = table;
  EXPECT_THAT(table.Alter(FromText("slice_len: 3 min_size: 1"), {"slice_len"}).message(),
              HasSubstr("min_size is set, but not named"));
  Ok(table.Alter(FromText("slice_len: 3"), {"slice_len"}));
  EXPECT_EQ(table.options().slice_len(), 3);
  EXPECT_EQ(copy.options().slice_len(), 2);
  EXPECT_THAT(Ok(copy.Sample(1)).data.batch_size(), ElementsAre(1, 3));
  Ok(copy.Refresh());
  EXPECT_EQ(copy.options().slice_len(), 3);
}

TEST_F(ViewsTest, AnEmptyNameIsNotThatOfTheDefaultView) {
  EXPECT_THAT(table.GetView("").status().message(), HasSubstr("must not be empty"));
}

TEST_F(ViewsTest, APrefetcherOutlivesItsViewAndRunsFromEpochToEpoch) {
  Store(3);
  const auto batches =
      Ok(table.CreateView("ppo", FromText("fallback: FALLBACK_EPOCH"))).Batches(2, 3);
  std::vector<std::pair<uint64_t, size_t>> seen;
  for (int i = 0; i < 3; ++i) {
    const Batch batch = Ok(batches->Next());
    seen.emplace_back(batch.epoch.value_or(0), batch.slices.size());
  }
  EXPECT_THAT(seen, ElementsAre(std::pair(1, 2), std::pair(1, 1), std::pair(2, 2)));
  EXPECT_THAT(Ok(table.GetView("ppo")).Epoch(2, 0).status().message(), HasSubstr("from 1"));
}

TEST_F(ViewsTest, DefaultsOfTextAndNestedKeysReachTheSchemaAndTheRecords) {
  EXPECT_FALSE(Ok(table.GetSchema()).has_value());
  Store(2);
  TensorDict added;
  Ok(added.Set({"next", "note"}, Tensor::OfText({"none", ""}, {2})));
  Ok(table.AddKeys(added));
  EXPECT_TRUE(Ok(table.GetSchema())->IndexOf({"next", "note"}).has_value());
  EXPECT_TRUE(Ok(table.Read("a")).At({"next", "note"}) ==
              Tensor::OfText({"none", "", "none", ""}, {2, 2}));
  EXPECT_THAT(table.AddKeys(Records(0, {2})).message(), HasSubstr("one record"));
}

TEST_F(ViewsTest, AChangeThatDoesNotFitFailsWithoutWaitingForRoom) {
  Store(9999);
  TensorDict added;
  Ok(added.Set({"image"}, Tensor::Full(DType::kUint8, {500'000}, 1)));
  EXPECT_EQ(ReasonOf(table.AddKeys(added, {.timeout = absl::InfiniteDuration()})), Reason::kNoRoom);
  EXPECT_FALSE(Ok(table.GetSchema())->IndexOf({"image"}).has_value());
}

TEST_F(ViewsTest, APriorityThatAViewWouldRefuseLeavesTheWriterUsable) {
  Ok(table.CreateView("ranked",
                      FromText("fallback: FALLBACK_PRIORITY priority_key {path: 'value'}")));
  Writer writer = Ok(table.OpenWriter("a"));
  EXPECT_THAT(writer.Extend(Records(-1, {2})).message(), HasSubstr("a priority must be"));
  Ok(writer.Extend(Records(0, {2})));
  Ok(writer.Close());
  EXPECT_THAT(ValuesOf(Ok(table.Read("a"))), ElementsAre(0, 1));
}

TEST_F(ViewsTest, EpisodesAreListedThroughAllPages) {
  constexpr int64_t kCount = 300'000;
  Ok(table.Alter(FromText("stream_capacity: 300000"), {"stream_capacity"}));
  TensorDict records = Records(0, {kCount});
  Ok(records.Set({"next", "done"}, Tensor::Full(DType::kBool, {kCount}, true)));
  Ok(Ok(table.OpenWriter("a")).Extend(records));
  std::vector<int64_t> starts;
  for (const Episode& episode : Ok(table.ListEpisodes())) starts.push_back(episode.start);
  EXPECT_TRUE(starts == Count(0, kCount));
}

TEST(AddStats, SumsViewsByNameAndKeepsTheLatestEpoch) {
  auto sum = FromText<v1::TableStats>("size: 1 views {name: 'b' sampled: 2 epoch: 5}");
  AddStats(FromText<v1::TableStats>(
               "size: 2 views {name: 'a' sampled: 1} views {name: 'b' sampled: 3 epoch: 4}"),
           sum);
  const auto expected = FromText<v1::TableStats>(
      "size: 3 views {name: 'a' sampled: 1} views {name: 'b' sampled: 5 epoch: 5}");
  EXPECT_EQ(sum.DebugString(), expected.DebugString());
}

TEST(Join, RepeatsTheSpareColumnOfTextToReachTheLongestEpisode) {
  const auto part_of = [](const std::vector<std::string>& texts) {
    const int64_t width = std::ssize(texts);
    Part part{{TensorDict({1, width}), {{"a", 1, 0, width - 1, /*fresh=*/true, 1}}}};
    Ok(part.batch.data.Set({"text"}, Tensor::OfText(texts, {1, width})));
    return part;
  };
  std::vector<Part> parts = {part_of({"a", "pad"}), part_of({"b", "cc", "", "spare"})};
  std::mt19937_64 random;
  for (Part& part : parts) part.has_spare_padding = true;
  const Batch batch = Ok(Join(parts, {2, 1, 1, nullptr}, random));
  EXPECT_TRUE(batch.data.At({"text"}) ==
              Tensor::OfText({"a", "pad", "pad", "b", "cc", ""}, {2, 3}));
}

}  // namespace
}  // namespace replayring::client

// The C++ client against a real daemon.

#include "client/cpp/client.h"

#include <google/protobuf/text_format.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "tests/client/daemon_process.h"
#include "tests/client/records.h"

namespace replayring::client {
namespace {

using testing::ElementsAre;

constexpr absl::Duration kBriefly = absl::Milliseconds(100);

// The parameter is ClientOptions::shared_memory.
class ClientTest : public testing::TestWithParam<bool> {
 protected:
  Table Create(const std::string& text) {
    v1::TableOptions options;
    RR_CHECK(google::protobuf::TextFormat::ParseFromString(text, &options));
    return Ok(client.CreateTable("t", options));
  }

  Table Filled(const std::string& options, int64_t records) {
    const Table table = Create(options);
    Writer writer = Ok(table.OpenWriter("a"));
    Ok(writer.Extend(Records(0, {records})));
    Ok(writer.Close());
    return table;
  }

  std::optional<DaemonProcess> daemon{std::in_place};
  Client client{daemon->address(), {.shared_memory = GetParam()}};
};

INSTANTIATE_TEST_SUITE_P(Transports, ClientTest, testing::Bool(),
                         [](const auto& info) { return info.param ? "local" : "grpc"; });

TEST_P(ClientTest, LentAndCompressedBatchesNeverChangeWhileTheyAreHeld) {
  for (const char* compression : {"", "compression {key {path: 'filler'} codec: CODEC_LZ4}",
                                  "compression {key {path: 'filler'} codec: CODEC_ZSTD}"}) {
    const Table table = Create(absl::StrCat("stream_capacity: 99 ", compression));
    Ok(Ok(table.OpenWriter("a")).Extend(Records(0, {99}, 9000)));
    std::vector<Batch> held;
    for (int round = 0; round < 30; ++round) {
      Ok(table.Sample(9));
      held.push_back(Ok(table.Sample(9)));
    }
    std::stringstream maps;
    maps << std::ifstream("/proc/self/maps").rdbuf();
    EXPECT_EQ(absl::StrContains(maps.str(), "replayring-batch"), GetParam());
    for (const Batch& batch : held) {
      EXPECT_EQ(ValuesOf(batch.data)[8], batch.slices[8].start);
      EXPECT_TRUE(batch.data.At({"filler"}) == Records(0, {9}, 9000).At({"filler"}));
    }
    Ok(client.DropTable("t"));
  }
}

TEST_P(ClientTest, SamplesFreshWindowsFirstWithMarks) {
  const Table table = Filled("stream_capacity: 16 slice_len: 3", 6);
  const Batch batch = Ok(table.Sample(3));
  EXPECT_THAT(batch.data.batch_size(), ElementsAre(3, 3));
  EXPECT_EQ(ValuesOf(batch.data.Rows(0, 2)), Count(0, 6));
  EXPECT_THAT(batch.data.At({"next", "truncated"}).values<bool>().subspan(0, 3),
              ElementsAre(false, false, true));
  EXPECT_TRUE(batch.slices[1].fresh && !batch.slices[2].fresh);
  EXPECT_EQ(batch.slices[2].stream, "a");
  EXPECT_EQ(Ok(table.Stats()).sampled(), 9);
  EXPECT_EQ(Ok(table.Streams())[0].end(), 6);
  EXPECT_EQ(Ok(table.Sample(1, {.keys = {{"value"}}})).data.Leaves().size(), 1);
}

TEST_P(ClientTest, ABatchKeepsItsMemoryUntilItIsGone) {
  const Table table = Create("stream_capacity: 9 slice_len: 1");
  Ok(Ok(table.OpenWriter("a")).Extend(Records(0, {4}, 500'000)));
  const Batch held = Ok(table.Sample(1));
  for (int64_t value = 1; value < 4; ++value) {
    const Batch batch = Ok(table.Sample(1, {.contiguous = value < 3}));
    EXPECT_THAT(ValuesOf(batch.data), ElementsAre(value));
    EXPECT_EQ(batch.data.At({"filler"}), held.data.At({"filler"}));
  }
  EXPECT_THAT(ValuesOf(held.data), ElementsAre(0));
}

TEST_P(ClientTest, AppendedRecordsArriveWithoutAFlush) {
  const Table table = Create("stream_capacity: 16 slice_len: 2");
  Writer writer = Ok(table.OpenWriter("a"));
  EXPECT_FALSE(Ok(table.CanSample(1)));
  EXPECT_TRUE(Fails(table.Sample(1, {kBriefly}), Reason::kTimeout, "the table is empty"));
  for (int64_t value = 0; value < 2; ++value) Ok(writer.Append(Records(value, {})));
  EXPECT_THAT(ValuesOf(Ok(table.Sample(1)).data), ElementsAre(0, 1));
}

TEST_P(ClientTest, KeepsEveryDTypeBitForBit) {
  TensorDict records({2});
  for (int number = 1; number < static_cast<int>(DType::kString); ++number) {
    const auto dtype = static_cast<DType>(number);
    std::string bytes(2 * ItemSize(dtype), static_cast<char>(number == 1 ? 1 : 0xff));
    bytes[0] = 0;
    Ok(records.Set({std::string(DTypeName(dtype))}, Tensor(dtype, {2}, Bytes::Own(bytes))));
  }
  Ok(records.Set({"text", "string"}, Tensor::OfText({"a", "", "ü", "dd"}, {2, 2})));
  Ok(records.Set({"text", "bytes"},
                 Tensor::OfText({std::string(1, 0), "\xff"}, {2}, DType::kBytes)));
  Ok(records.Set({"nothing"}, TensorDict({2, 3})));
  const Table table = Create("stream_capacity: 4");
  Writer writer = Ok(table.OpenWriter("a"));
  for (int i = 0; i < 2; ++i) Ok(writer.Extend(records));
  Ok(writer.Flush());
  EXPECT_EQ(Ok(table.Read("a", {.start = 2})), records);

  Ok(records.Set({"note"}, NonTensor{"[1]"}));
  Ok(records.SetNames({"layer"}));
  const int64_t version = Ok(client.Publish("policy", records));
  EXPECT_EQ(Ok(client.Fetch("policy", version - 1)).values, records);
  EXPECT_TRUE(Fails(client.Fetch("policy", version, kBriefly), Reason::kTimeout, "newer than"));
}

TEST_P(ClientTest, ARefusedRecordLeavesTheWriterUsable) {
  const Table table =
      Create("stream_capacity: 9 fallback: FALLBACK_PRIORITY priority_key { path: 'value' }");
  Writer writer = Ok(table.OpenWriter("a"));
  EXPECT_TRUE(Fails(writer.Append(Records(-1, {}, 5)), Reason::kBadRequest, "priority"));
  Ok(writer.Append(Records(0, {})));
  TensorDict record = Records(1, {});
  Ok(record.Set({"value"}, Tensor::Full(DType::kFloat32, {}, 1)));
  EXPECT_TRUE(Fails(writer.Append(record), Reason::kSchemaMismatch,
                    R"(key "value": expected int64[], got float32[])"));
  EXPECT_TRUE(Fails(writer.Append(Records(0, {2})), Reason::kBadRequest, "batch size"));
  record = Records(1, {});
  Ok(record.Set({"next", "done"}, Tensor::Of<bool>({true})));
  Ok(writer.Append(record));
  Ok(writer.Close());
  EXPECT_TRUE(Fails(writer.Append(record), Reason::kBadRequest, "closed"));
  EXPECT_THAT(ValuesOf(Ok(table.Read("a"))), ElementsAre(0, 1));
}

TEST_P(ClientTest, AVectorWriterLeavesOutMaskedRows) {
  const Table table = Create("stream_capacity: 9 slice_len: 3");
  {
    VectorWriter writer = Ok(table.OpenVectorWriter({"a", "b"}));
    Ok(writer.Append(Records(100, {2}), Tensor::Of<bool>({false, true})));
    Ok(writer.Extend(Records(0, {2, 3})));
  }
  EXPECT_THAT(ValuesOf(Ok(table.Sample(2)).data), ElementsAre(101, 3, 4, 0, 1, 2));
}

TEST_P(ClientTest, APausedDaemonBlocksAWriterAtItsLimitAndLosesNothing) {
  const Table table = Create("stream_capacity: 9999");
  Writer writer = Ok(table.OpenWriter("a", {.max_bytes = 100'000}));
  Ok(writer.Append(Records(0, {}, 991)));
  Ok(writer.Flush());
  daemon->Pause();
  EXPECT_TRUE(Fails(writer.Extend(Records(1, {5000}, 991), kBriefly), Reason::kTimeout, "room"));
  EXPECT_EQ(writer.records_taken(), 101);
  daemon->Resume();
  Ok(writer.Extend(Records(101, {4900}, 991)));
  Ok(writer.Close());
  EXPECT_EQ(ValuesOf(Ok(table.Read("a"))), Count(0, 5001));
}

TEST_P(ClientTest, PacingReachesTheWriter) {
  const Table table = Filled("stream_capacity: 9999 samples_per_insert: 1 ratio_tolerance: 5", 5);
  Writer writer = Ok(table.OpenWriter("a"));
  EXPECT_TRUE(Fails(writer.Extend(Records(5, {3000}), absl::Seconds(1)), Reason::kTimeout,
                    "learners to sample more"));
  EXPECT_EQ(writer.records_taken(), 1024);
  Ok(table.Sample(1));
  Ok(writer.Close());
}

TEST_P(ClientTest, UpdatesOfAllKindsAreAppliedInOrder) {
  const Table table =
      Filled("stream_capacity: 4 slice_len: 2 fallback: FALLBACK_PRIORITY priority_alpha: 1", 4);
  const Batch batch = Ok(table.Sample(2));
  TensorDict patch({2, 2});
  for (int64_t round = 0; round < 50; ++round) {
    const std::vector<int64_t> values = Count(round * 10, 4);
    Ok(patch.Set({"value"}, Tensor::Borrow<int64_t>(values, {2, 2})));
    Ok(table.UpdateAsync(batch.Handles(), patch));
  }
  Ok(patch.Set({"value"}, Tensor::Full(DType::kInt64, {2, 2}, -1)));
  const Tensor mask = Tensor::Of<bool>({true, false, false, false}).Reshape({2, 2});
  EXPECT_EQ(Ok(table.Update(batch.Handles(), patch, {mask}))[1], Outcome::kStaleOrMasked);
  EXPECT_THAT(ValuesOf(Ok(table.Read("a"))), ElementsAre(-1, 491, 492, 493));

  Ok(Ok(table.UpdatePrioritiesAsync(batch.FirstHandles(), Tensor::Of<float>({1, 1e9}))).get());
  const Batch::Slice slice = Ok(table.Sample(1, {.beta = 1})).slices[0];
  EXPECT_EQ(slice.start, 2);
  EXPECT_FLOAT_EQ(slice.weight, 1e-9);
  Ok(table.UpdatePrioritiesAsync(batch.FirstHandles(), Tensor::Of<float>({1, -1})));
  EXPECT_TRUE(Fails(table.FlushUpdates(), Reason::kBadRequest, "not negative"));
  Ok(table.Clear());
  EXPECT_THAT(Ok(table.Update(batch.Handles(), patch)), testing::Each(Outcome::kStaleOrMasked));
}

TEST_P(ClientTest, APrefetcherIsBoundedAndPassesErrorsOn) {
  const Table table = Filled("stream_capacity: 99 slice_len: 1 fallback: FALLBACK_NONE", 5);
  const auto batches = table.Batches(1, 2, {absl::Seconds(1)});
  while (Ok(table.Stats()).sampled() < 2) std::this_thread::yield();
  absl::SleepFor(kBriefly);
  EXPECT_EQ(Ok(table.Stats()).sampled(), 2);
  for (int64_t start = 0; start < 5; ++start) EXPECT_EQ(Ok(batches->Next()).slices[0].start, start);
  EXPECT_TRUE(Fails(batches->Next(), Reason::kTimeout, "1 fresh windows"));
  // One that is destroyed while it waits returns at once.
  table.Batches(1, 2, {absl::InfiniteDuration()});
  Ok(client.DropTable("t"));
  EXPECT_TRUE(Fails(batches->Next(absl::Seconds(60)), Reason::kNotFound, "\"t\""));
  EXPECT_TRUE(Ok(client.ListTables()).empty());
}

TEST_P(ClientTest, AWriterResendsWhatACrashLost) {
  const std::string folder = absl::StrCat(testing::TempDir(), "replayring-", getpid());
  const std::string address = daemon->address();
  const std::vector<std::string> flags = {"--data-dir", folder};
  daemon.emplace(address, flags);
  const Table table = Create("stream_capacity: 999 slice_len: 100");
  Writer writer = Ok(table.OpenWriter("a", {.max_bytes = 10'000}));
  for (int64_t first = 0; first < 300; first += 75) {
    Ok(writer.Extend(Records(first, {75}, 1000)));
    Ok(writer.Flush(/*durable=*/first == 75));
    if (first == 150) Ok(client.Checkpoint());
    daemon->Kill();
    daemon.emplace(address, flags);
  }
  Ok(writer.Close());
  EXPECT_EQ(ValuesOf(Ok(table.Sample(3)).data), Count(0, 300));
  daemon.reset();
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace replayring::client

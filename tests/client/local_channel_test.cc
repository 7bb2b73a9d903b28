// The C++ client on the daemon's host: what goes over the local channel, and what comes of it.

#include "client/cpp/local_channel.h"

#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "absl/strings/match.h"
#include "client/cpp/client.h"
#include "tests/client/daemon_process.h"
#include "tests/client/records.h"

namespace replayring::client {
namespace {

bool HasBufferFor(const char* use) {
  std::stringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  return absl::StrContains(maps.str(), absl::StrCat("memfd:replayring-", use));
}

// Each record's filler is its own, so that a chunk that was overwritten too early shows.
TensorDict DistinctRecords(int64_t first, int64_t count, int64_t bytes) {
  TensorDict records = Records(first, {count});
  std::string filler;
  for (int64_t i = first; i < first + count; ++i) filler.append(bytes, static_cast<char>(i));
  Ok(records.Set({"filler"}, Tensor(DType::kUint8, {count, bytes}, Bytes::Own(filler))));
  return records;
}

class LocalChannelTest : public testing::Test {
 protected:
  Table Create(const ClientOptions& options = {}) {
    v1::TableOptions capacity;
    capacity.set_stream_capacity(1000);
    return Ok(Client(address, options).CreateTable("t", capacity));
  }

  // Returns which kinds of buffer large writes, samples and updates have used.
  static std::vector<bool> Exercise(const Table& table) {
    Writer writer = Ok(table.OpenWriter("a"));
    Ok(writer.Extend(DistinctRecords(0, 50, 100'000)));
    Ok(writer.Flush());
    std::vector<bool> used = {HasBufferFor("request")};
    Ok(writer.Close());
    Ok(table.Sample(9));
    const Batch batch = Ok(table.Sample(9));
    EXPECT_TRUE(
        Tensor::Full(DType::kUint8, {100'000}, batch.slices[0].start).bytes().Copy().view() ==
        batch.data.At({"filler"}).bytes().Slice(0, 100'000).Copy().view());
    used.push_back(HasBufferFor("batch"));
    TensorDict patch({9});
    Ok(patch.Set({"filler"}, Tensor::Full(DType::kUint8, {9, 100'000}, 200)));
    Ok(table.Update(batch.Handles(), patch));
    used.push_back(HasBufferFor("request"));
    const int64_t start = batch.slices[8].start;
    EXPECT_TRUE(Ok(table.Read("a", {start, start + 1})).At({"filler"}) ==
                Tensor::Full(DType::kUint8, {1, 100'000}, 200));
    return used;
  }

  std::optional<DaemonProcess> daemon{std::in_place};
  const std::string address = daemon->address();
};

TEST_F(LocalChannelTest, OneOptionTurnsItOff) {
  EXPECT_THAT(Exercise(Create({.shared_memory = false})), testing::Each(false));
}

TEST_F(LocalChannelTest, ItNeedsNoSettingAndComesBackAfterARestart) {
  const Table table = Create();
  EXPECT_THAT(Exercise(table), testing::Each(true));
  daemon->Kill();
  EXPECT_TRUE(absl::IsUnavailable(table.Sample(1, {absl::ZeroDuration()}).status()));
  EXPECT_FALSE(HasBufferFor("request"));
  daemon.emplace(address);
  Create();
  EXPECT_THAT(Exercise(table), testing::Each(true));
}

TEST_F(LocalChannelTest, ChunksOfAnySizePassThroughTheRingUnharmed) {
  const Table table = Create();
  for (const int64_t bytes : {300'000, 1'500'000, 5'000'000}) {
    Create();
    const TensorDict records = DistinctRecords(0, 30'000'000 / bytes, bytes);
    Writer writer = Ok(table.OpenWriter("a"));
    Ok(writer.Extend(records));
    Ok(writer.Close());
    EXPECT_TRUE(Ok(table.Read("a")) == records);
    Ok(Client(address).DropTable("t"));
  }
}

TEST_F(LocalChannelTest, AWriterOpensMoreStreamsThanAFrameCanName) {
  std::vector<std::string> names(2000);
  for (size_t i = 0; i < names.size(); ++i) names[i] = absl::StrCat(std::string(200, 'x'), i);
  const Table table = Create();
  VectorWriter writer = Ok(table.OpenVectorWriter(names));
  EXPECT_TRUE(HasBufferFor("request"));
  Ok(writer.Append(Records(0, {2000})));
  Ok(writer.Close());
  EXPECT_EQ(Ok(table.Stats()).size(), 2000);
}

TEST_F(LocalChannelTest, LargeRequestsGoOverGrpcIfNoBufferCanBeLent) {
  // It bounds a memfd as it does any file.
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{100'000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const Table table = Create();
  const std::vector<bool> used = Exercise(table);
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_THAT(used, testing::Each(false));
  EXPECT_EQ(ValuesOf(Ok(table.Read("a"))), Count(0, 50));
}

TEST_F(LocalChannelTest, ALateReplyIsNotTakenForTheNextCalls) {
  const Table table = Create();
  Ok(Ok(table.OpenWriter("a")).Extend(Records(0, {9})));
  Ok(table.Sample(1));
  daemon->Pause();
  // On a connection that is open, and then on one that waits for its greeting.
  for (int i = 0; i < 2; ++i) {
    const absl::Status status = table.Sample(2, {absl::ZeroDuration()}).status();
    EXPECT_EQ(status, Silence(address));
  }
  daemon->Resume();
  EXPECT_EQ(Ok(table.Sample(3)).slices.size(), 3);
}

TEST_F(LocalChannelTest, OnlyWhatGivesTheProofIsTakenForTheDaemon) {
  GrpcChannel grpc(address, std::nullopt);
  const CallTerms terms{.place = "0/1"};
  v1::OpenLocalChannelResponse invitation;
  Ok(Unseal(Ok(grpc.Call("OpenLocalChannel", {}, terms)), invitation));
  const auto connects = [&](const v1::OpenLocalChannelResponse& given) {
    const auto copy = std::make_shared<v1::OpenLocalChannelResponse>(given);
    return Ok(LocalStream::Connect(address, copy, terms)) != nullptr;
  };
  EXPECT_TRUE(connects(invitation));
  using Response = v1::OpenLocalChannelResponse;
  for (const auto field : {&Response::mutable_proof, &Response::mutable_ticket}) {
    Response changed = invitation;
    (changed.*field)()->push_back('x');
    EXPECT_FALSE(connects(changed));
  }
}

}  // namespace
}  // namespace replayring::client

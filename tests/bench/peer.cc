// The C++ side of `./run bench`. Each measurement prints lines of "NAME SECONDS".
//
//   bench_peer serve                        the bare gRPC server
//   bench_peer sample DAEMON BARE TABLE     one batch: over gRPC, the local channel and bare
//   bench_peer extend DAEMON BARE TABLE     writing one byte, in the same three ways
//   bench_peer where                        TensorDict::Where on whole rows, and memcpy

#include <chrono>
#include <cstring>
#include <iostream>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/client.h"
#include "tests/bench/bare_grpc.h"

namespace replayring::bench {
namespace {

void Time(const char* name, absl::FunctionRef<void()> work, size_t divisor = 1) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  std::cout << name << ' ' << elapsed.count() / static_cast<double>(divisor) << '\n';
}

size_t BytesOf(const TensorDict& records) {
  size_t bytes = 0;
  for (const auto& [key, leaf] : records.Leaves()) bytes += leaf.bytes().size();
  return bytes;
}

absl::Status Sample(const client::Table& table, const client::Table& near, BareClient& bare) {
  RR_ASSIGN_OR_RETURN(const client::Batch first, table.Sample(16));
  for (int round = 0; round < 20; ++round) {
    for (int i = 0; i < 15; ++i) Time("ours", [&] { RR_CHECK(table.Sample(16).ok()); });
    for (int i = 0; i < 15; ++i)
      Time("in_place", [&] { RR_CHECK(table.Sample(16, {.contiguous = false}).ok()); });
    for (int i = 0; i < 15; ++i) Time("shared", [&] { RR_CHECK(near.Sample(16).ok()); });
    for (int i = 0; i < 15; ++i) Time("bare", [&] { bare.Get(BytesOf(first.data)); });
  }
  return absl::OkStatus();
}

// Writes one episode again and again, over a ring that is full.
absl::Status Extend(const client::Table& table, const client::Table& near, BareClient& bare) {
  constexpr size_t kEpisodes = 40;
  constexpr size_t kMessageBytes = 1 << 20;
  RR_ASSIGN_OR_RETURN(const auto streams, table.Streams());
  RR_ASSIGN_OR_RETURN(const TensorDict episode,
                      table.Read(streams[0].name(), {.start = streams[0].end() - 1000}));
  const size_t messages = kEpisodes * BytesOf(episode) / kMessageBytes;
  TensorDict borrowed = episode;
  std::vector<Bytes> owners;
  for (const auto& [key, leaf] : episode.Leaves()) {
    const Bytes& whole = owners.emplace_back(leaf.bytes().Flatten());
    RR_RETURN_IF_ERROR(borrowed.Set(
        key, Tensor(leaf.dtype(), leaf.shape(), Bytes{nullptr, whole.data, whole.size})));
  }
  const auto time = [&](const char* name, client::Writer& writer, const TensorDict& records) {
    const auto write = [&] {
      for (size_t i = 0; i < kEpisodes; ++i) RR_CHECK(writer.Extend(records).ok());
      RR_CHECK(writer.Flush(/*durable=*/true).ok());
    };
    Time(name, write, kEpisodes * BytesOf(episode));
  };
  RR_ASSIGN_OR_RETURN(client::Writer writer, table.OpenWriter(streams[0].name()));
  for (int round = 0; round < 9; ++round) {
    time("ours", writer, episode);
    time("borrowed", writer, borrowed);
    Time("bare", [&] { bare.Put(kMessageBytes, messages); }, messages * kMessageBytes);
  }
  RR_RETURN_IF_ERROR(writer.Close());
  // After the others, since a stream has one writer at a time.
  RR_ASSIGN_OR_RETURN(client::Writer local, near.OpenWriter(streams[0].name()));
  for (int round = 0; round < 9; ++round) time("shared", local, episode);
  RR_ASSIGN_OR_RETURN(const auto after, table.Streams());
  RR_ASSIGN_OR_RETURN(const TensorDict last,
                      table.Read(after[0].name(), {.start = after[0].end() - 1000}));
  RR_CHECK(last == episode);
  return local.Close();
}

absl::Status Where() {
  const Shape batch = {16, 65};
  TensorDict pixels(batch);
  RR_RETURN_IF_ERROR(pixels.Set({"pixels"}, Tensor::Full(DType::kUint8, {16, 65, 3, 64, 64}, 1)));
  TensorDict other(batch);
  RR_RETURN_IF_ERROR(other.Set({"pixels"}, Tensor::Full(DType::kUint8, {16, 65, 3, 64, 64}, 2)));
  std::string flags(NumElements(batch), 1);
  for (size_t i = 0; i < flags.size(); i += 3) flags[i] = 0;
  const Tensor mask(DType::kBool, batch, Bytes::Own(flags));
  for (int round = 0; round < 200; ++round) {
    Time("ours", [&] { RR_CHECK(pixels.Where(mask, other).ok()); });
    Time("bare", [&] { RR_CHECK(pixels.At({"pixels"}).bytes().Copy().data[1] == 1); });
  }
  return absl::OkStatus();
}

absl::Status Main(const std::vector<std::string>& words) {
  if (words.at(0) == "serve") {
    ServeBare();
    return absl::OkStatus();
  }
  if (words[0] == "where") return Where();
  RR_ASSIGN_OR_RETURN(const client::Table table,
                      client::Client(words.at(1), {.shared_memory = false}).GetTable(words.at(3)));
  RR_ASSIGN_OR_RETURN(const client::Table near, client::Client(words[1]).GetTable(words[3]));
  BareClient bare(words[2]);
  return words[0] == "sample" ? Sample(table, near, bare) : Extend(table, near, bare);
}

}  // namespace
}  // namespace replayring::bench

int main(int argc, char** argv) {
  const absl::Status status = replayring::bench::Main({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}

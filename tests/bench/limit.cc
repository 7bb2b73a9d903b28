// The least that a buffer in another process must do for a batch: it gets a message, copies random
// rows into shared memory, and answers. It keeps no counts and returns no handles.
//
//   bench_limit SOCKET MEMORY RECORDS EPISODE SLICES LENGTH WIDTH...
//
// SOCKET and MEMORY are inherited descriptors. There is a WIDTH, in bytes, for each column, and the
// columns are read from standard input. In MEMORY, each column starts on a cache line.

#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <span>
#include <vector>

namespace replayring::bench {
namespace {

constexpr size_t kLineBytes = 64;
constexpr size_t kRowsAhead = 12;
// The processor's own prefetcher takes over within a longer run.
constexpr size_t kMostPrefetchedBytes = 256;

struct Column {
  const char* rows;
  size_t width;
  size_t offset_in_batch;
};

void Require(bool condition, const char* what) {
  if (condition) return;
  std::perror(what);
  std::exit(1);
}

char* Map(size_t bytes, int flags, int descriptor) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, descriptor, 0);
  Require(memory != MAP_FAILED, "mmap");
  return static_cast<char*>(memory);
}

const char* ReadColumn(size_t bytes) {
  char* rows = Map(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  // As NumPy does for the peers' arrays.
  madvise(rows, bytes, MADV_HUGEPAGE);
  Require(std::fread(rows, 1, bytes, stdin) == bytes, "reading a column");
  return rows;
}

void Gather(const Column& column, std::span<const size_t> starts, size_t length, char* batch) {
  const size_t bytes = column.width * length;
  const size_t prefetched = std::min(bytes, kMostPrefetchedBytes);
  char* out = batch + column.offset_in_batch;
  for (size_t i = 0; i < starts.size(); ++i) {
    if (i + kRowsAhead < starts.size()) {
      const char* ahead = column.rows + starts[i + kRowsAhead] * column.width;
      for (size_t at = 0; at < prefetched; at += kLineBytes) __builtin_prefetch(ahead + at);
      __builtin_prefetch(ahead + prefetched - 1);
    }
    std::memcpy(out + i * bytes, column.rows + starts[i] * column.width, bytes);
  }
}

void Serve(std::span<const size_t> arguments) {
  const int socket = static_cast<int>(arguments[0]);
  const int memory = static_cast<int>(arguments[1]);
  const size_t records = arguments[2], episode = arguments[3], length = arguments[5];
  std::vector<size_t> starts(arguments[4]);
  std::vector<Column> columns;
  size_t batch_bytes = 0;
  for (const size_t width : arguments.subspan(6)) {
    columns.push_back({ReadColumn(records * width), width, batch_bytes});
    batch_bytes += (starts.size() * length * width + kLineBytes - 1) / kLineBytes * kLineBytes;
  }
  char* batch = Map(batch_bytes, MAP_SHARED, memory);
  std::mt19937_64 random(std::random_device{}());
  for (char message = 0; recv(socket, &message, 1, 0) == 1;) {
    for (size_t& start : starts) {
      // One half of the bits picks an episode, and the other a start within it.
      const uint64_t bits = random();
      start = ((bits >> 32) * (records / episode) >> 32) * episode +
              ((bits & UINT32_MAX) * (episode - length + 1) >> 32);
    }
    for (const Column& column : columns) Gather(column, starts, length, batch);
    Require(send(socket, &message, 1, 0) == 1, "send");
  }
}

}  // namespace
}  // namespace replayring::bench

int main(int argc, char** argv) {
  std::vector<size_t> arguments;
  for (int i = 1; i < argc; ++i) arguments.push_back(std::strtoull(argv[i], nullptr, 10));
  if (arguments.size() < 7) {
    std::fputs("usage: bench_limit SOCKET MEMORY RECORDS EPISODE SLICES LENGTH WIDTH...\n", stderr);
    return 2;
  }
  replayring::bench::Serve(arguments);
  return 0;
}

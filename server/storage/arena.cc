#include "server/storage/arena.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "common/base/errors.h"

namespace replayring {
namespace {

constexpr size_t kCacheLineBytes = 64;
constexpr size_t kHugePageBytes = size_t{2} << 20;
constexpr size_t kMappingBytes = size_t{64} << 20;

size_t RoundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

char* Align(char* address, size_t unit) {
  const auto number = reinterpret_cast<uintptr_t>(address);
  return address + (RoundUp(number, unit) - number);
}

// Gives the whole pages of a range back to the system.
void Release(char* start, size_t size, size_t page_bytes) {
  char* const first = Align(start, page_bytes);
  char* const stop = Align(start + size + 1, page_bytes) - page_bytes;
  if (first < stop) madvise(first, stop - first, MADV_DONTNEED);
}

}  // namespace

Arena::~Arena() {
  for (const auto& [start, size] : mappings_) {
    ASAN_UNPOISON_MEMORY_REGION(start, size);
    munmap(start, size);
  }
}

void Arena::Insert(char* start, Stretch stretch) {
  by_start_.emplace(start, stretch);
  by_size_.emplace(stretch.size, start);
  resident_ += stretch.resident;
}

Arena::Stretch Arena::Remove(Stretches::iterator place) {
  const auto [start, stretch] = *place;
  by_size_.erase({stretch.size, start});
  by_start_.erase(place);
  resident_ -= stretch.resident;
  return stretch;
}

char* Arena::Allocate(size_t size) {
  const size_t taken = RoundUp(std::max<size_t>(size, 1), kCacheLineBytes);
  auto best = by_size_.lower_bound({taken, nullptr});
  if (best == by_size_.end()) {
    const size_t usable = RoundUp(std::max(taken, kMappingBytes), kHugePageBytes);
    void* const mapped = mmap(nullptr, usable + kHugePageBytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    RR_CHECK(mapped != MAP_FAILED);
    mappings_.emplace_back(mapped, usable + kHugePageBytes);
    char* const start = Align(static_cast<char*>(mapped), kHugePageBytes);
    madvise(start, usable, MADV_HUGEPAGE);
    Insert(start, {usable, 0});
    best = by_size_.find({usable, start});
  }
  char* const start = best->second;
  const auto [free, resident] = Remove(by_start_.find(start));
  if (free > taken) Insert(start + taken, {free - taken, resident - std::min(resident, taken)});
  ASAN_UNPOISON_MEMORY_REGION(start, size);
  return start;
}

void Arena::Free(char* memory, size_t size) {
  size = RoundUp(std::max<size_t>(size, 1), kCacheLineBytes);
  ASAN_POISON_MEMORY_REGION(memory, size);
  Stretch joined{size, size};
  const auto join = [&](Stretches::iterator place) {
    const Stretch other = Remove(place);
    joined = {joined.size + other.size, joined.resident + other.resident};
  };
  if (const auto after = by_start_.find(memory + size); after != by_start_.end()) join(after);
  if (auto before = by_start_.lower_bound(memory); before != by_start_.begin()) {
    if (--before; before->first + before->second.size == memory) {
      memory = before->first;
      join(before);
    }
  }
  if (joined.resident > spare_bytes_ + 2 * kHugePageBytes) {
    Release(memory, joined.size, kHugePageBytes);
    joined.resident = 2 * kHugePageBytes;
  }
  Insert(memory, joined);
}

char* Arena::Trim(char* from) {
  constexpr int kStretchesPerCall = 64;
  const auto page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  auto place = by_start_.lower_bound(from);
  for (int i = 0; i < kStretchesPerCall && place != by_start_.end(); ++i, ++place) {
    auto& [start, stretch] = *place;
    if (stretch.resident > 0) Release(start, stretch.size, page_bytes);
    // Within seconds the kernel may fill the huge pages again that the stretch shares with blocks.
    const size_t at_its_ends = std::min(stretch.resident, 2 * kHugePageBytes);
    resident_ -= std::exchange(stretch.resident, at_its_ends) - at_its_ends;
  }
  return place != by_start_.end() ? place->first : nullptr;
}

}  // namespace replayring

#include "server/storage/arena.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <random>

#include "tests/support/checks.h"

namespace replayring {
namespace {

size_t ResidentPages(char* start, size_t size) {
  std::vector<unsigned char> pages(size / 4096);
  EXPECT_EQ(mincore(start, size, pages.data()), 0);
  return std::ranges::count_if(pages, [](unsigned char page) { return (page & 1) != 0; });
}

TEST(Arena, NeverHandsOutAByteTwiceAndKeepsWhatIsInUse) {
  Arena arena(/*spare_bytes=*/0);
  std::mt19937_64 random(1);
  std::map<char*, std::string> held;
  for (int step = 0; step < 3000; ++step) {
    if (held.size() < 100 && random() % 3 != 0) {
      const std::string bytes(1 + random() % (random() % 20 == 0 ? 3'000'000 : 9000),
                              static_cast<char>(1 + step % 100));
      char* const memory = arena.Allocate(bytes.size());
      std::ranges::copy(bytes, memory);
      ASSERT_TRUE(held.emplace(memory, bytes).second);
    } else if (!held.empty()) {
      const auto block = std::next(held.begin(), static_cast<int>(random() % held.size()));
      ASSERT_TRUE(absl::string_view(block->first, block->second.size()) == block->second) << step;
      arena.Free(block->first, block->second.size());
      held.erase(block);
    }
    for (char* next = arena.Trim(nullptr); step % 50 == 0 && next != nullptr;)
      next = arena.Trim(next);
  }
}

TEST(Arena, GivesBackTheMemoryBetweenBlocksAndJoinsIt) {
  constexpr size_t kBlockBytes = 256 << 10;
  Arena arena(size_t{1} << 30);
  std::vector<char*> blocks(16);
  for (char*& block : blocks) std::memset(block = arena.Allocate(kBlockBytes), 1, kBlockBytes);
  for (size_t i = 1; i < 15; ++i) arena.Free(blocks[i], kBlockBytes);
  EXPECT_EQ(arena.resident_free_bytes(), 14 * kBlockBytes);
  EXPECT_GT(ResidentPages(blocks[1], 14 * kBlockBytes), 0);
  arena.Trim(nullptr);
  EXPECT_EQ(ResidentPages(blocks[1], 14 * kBlockBytes), 0);
  EXPECT_EQ(arena.Allocate(14 * kBlockBytes), blocks[1]);
}

TEST(Arena, GivesBackAgainWhatTheKernelHasFilled) {
  constexpr size_t kBlockBytes = 256 << 10;
  Arena arena(size_t{1} << 30);
  std::vector<char*> blocks(3);
  for (char*& block : blocks) std::memset(block = arena.Allocate(kBlockBytes), 1, kBlockBytes);
  arena.Free(blocks[1], kBlockBytes);
  arena.Trim(nullptr);
  // As khugepaged does when it makes a huge page of what the neighbours hold.
  ASAN_UNPOISON_MEMORY_REGION(blocks[1], kBlockBytes);
  std::memset(blocks[1], 0, kBlockBytes);
  EXPECT_EQ(arena.resident_free_bytes(), kBlockBytes);
  arena.Trim(nullptr);
  EXPECT_EQ(ResidentPages(blocks[1], kBlockBytes), 0);
}

}  // namespace
}  // namespace replayring

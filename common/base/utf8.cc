#include "common/base/utf8.h"

#include <array>
#include <bit>
#include <cstdint>

namespace replayring {

size_t Utf8Prefix(absl::string_view text) {
  // By the number of bytes. A smaller character has a shorter form.
  constexpr std::array<uint32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
  for (size_t start = 0; start < text.size();) {
    const auto first = static_cast<uint8_t>(text[start]);
    const size_t size = std::countl_one(first);
    if (size == 1 || size > 4 || size > text.size() - start) return start;
    uint32_t character = first & (0x7FU >> size);
    for (size_t i = 1; i < size; ++i) {
      const auto next = static_cast<uint8_t>(text[start + i]);
      if (std::countl_one(next) != 1) return start;
      character = character << 6 | (next & 0x3FU);
    }
    const bool is_surrogate = character >= 0xD800 && character <= 0xDFFF;
    if (character < kSmallest[size] || character > 0x10FFFF || is_surrogate) return start;
    start += size == 0 ? 1 : size;
  }
  return text.size();
}

}  // namespace replayring

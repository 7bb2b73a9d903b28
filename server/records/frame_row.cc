#include "server/records/frame_row.h"

#include <cstring>

#include "common/wire/compression.h"

namespace replayring {
namespace {

using FrameLength = uint32_t;

// Sixteen bytes, as GCC and Clang put them into one register.
using Pixels = char __attribute__((vector_size(16)));

Pixels LoadPixels(const char* from) {
  Pixels pixels;
  std::memcpy(&pixels, from, sizeof(pixels));
  return pixels;
}

template <int kFirst>
Pixels EveryOther(Pixels a, Pixels b) {
  return __builtin_shufflevector(a, b, kFirst, kFirst + 2, kFirst + 4, kFirst + 6, kFirst + 8,
                                 kFirst + 10, kFirst + 12, kFirst + 14, kFirst + 16, kFirst + 18,
                                 kFirst + 20, kFirst + 22, kFirst + 24, kFirst + 26, kFirst + 28,
                                 kFirst + 30);
}

template <int kFirst>
Pixels Alternate(Pixels a, Pixels b) {
  return __builtin_shufflevector(a, b, kFirst, kFirst + 16, kFirst + 1, kFirst + 17, kFirst + 2,
                                 kFirst + 18, kFirst + 3, kFirst + 19, kFirst + 4, kFirst + 20,
                                 kFirst + 5, kFirst + 21, kFirst + 6, kFirst + 22, kFirst + 7,
                                 kFirst + 23);
}

// Four grey frames with their channels last are by far the most common stripes, and the slowest to
// copy one by one. This many of them are copied sixteen at a time.
size_t StripesInRegisters(const FrameGroup& group) {
  return group.count == 4 && group.stripe_bytes == 1 ? group.stripes / 16 * 16 : 0;
}

template <int kIndex>
void CutGreyFrame(const char* value, size_t stripes, char* frame) {
  for (size_t i = 0; i < stripes; i += 16, value += 64) {
    const Pixels pixels = EveryOther<kIndex / 2>(
        EveryOther<kIndex % 2>(LoadPixels(value), LoadPixels(value + 16)),
        EveryOther<kIndex % 2>(LoadPixels(value + 32), LoadPixels(value + 48)));
    std::memcpy(frame + i, &pixels, sizeof(pixels));
  }
}

void StackGreyFrames(std::span<const PlainFrame> frames, size_t stripes, char* value) {
  for (size_t i = 0; i < stripes; i += 16, value += 64) {
    const auto load = [&](int frame) { return LoadPixels(frames[frame].data + i); };
    const Pixels even[] = {Alternate<0>(load(0), load(2)), Alternate<8>(load(0), load(2))};
    const Pixels odd[] = {Alternate<0>(load(1), load(3)), Alternate<8>(load(1), load(3))};
    const Pixels stacked[] = {Alternate<0>(even[0], odd[0]), Alternate<8>(even[0], odd[0]),
                              Alternate<0>(even[1], odd[1]), Alternate<8>(even[1], odd[1])};
    std::memcpy(value, stacked, sizeof(stacked));
  }
}

struct Stripes {
  size_t count;
  size_t bytes;
  // From the start of one to that of the next.
  size_t from_step;
  size_t to_step;
};

template <size_t kBytes>
void CopyStripesOf(Stripes stripes, const char* from, char* to) {
  // A size that is known here makes each copy one move.
  const size_t size = kBytes > 0 ? kBytes : stripes.bytes;
  for (size_t i = 0; i < stripes.count; ++i)
    std::memcpy(to + i * stripes.to_step, from + i * stripes.from_step, size);
}

void CopyStripes(Stripes stripes, const char* from, char* to) {
  const auto copy = stripes.bytes == 1   ? CopyStripesOf<1>
                    : stripes.bytes == 3 ? CopyStripesOf<3>
                    : stripes.bytes == 4 ? CopyStripesOf<4>
                                         : CopyStripesOf<0>;
  copy(stripes, from, to);
}

}  // namespace

void AppendLinks(std::span<const FrameLink> links, std::string& row) {
  row.append(reinterpret_cast<const char*>(links.data()), links.size_bytes());
}

void AppendFrame(const FrameGroup& group, const char* frame, std::string& row) {
  if (group.codec == v1::CODEC_UNSPECIFIED) {
    row.append(frame, group.frame_bytes());
    return;
  }
  const size_t start = row.append(sizeof(FrameLength), 0).size();
  AppendCompressed(group.codec, {frame, group.frame_bytes()}, row);
  const auto length = static_cast<FrameLength>(row.size() - start);
  std::memcpy(&row[start - sizeof(length)], &length, sizeof(length));
}

std::optional<FrameLink> LinkIn(absl::string_view row, int slot) {
  if (row.size() < (slot + 1) * sizeof(FrameLink)) return std::nullopt;
  FrameLink link{};
  std::memcpy(&link, row.data() + slot * sizeof(link), sizeof(link));
  return link;
}

std::optional<absl::string_view> FrameIn(const FrameGroup& group, absl::string_view row,
                                         int index) {
  size_t start = group.slots() * sizeof(FrameLink);
  size_t size = group.frame_bytes();
  if (group.codec == v1::CODEC_UNSPECIFIED) {
    start += index * size;
  } else {
    FrameLength length = 0;
    for (int i = 0; i <= index; ++i) {
      start += length + sizeof(length);
      if (start > row.size()) return std::nullopt;
      std::memcpy(&length, row.data() + start - sizeof(length), sizeof(length));
    }
    size = length;
  }
  return start + size <= row.size() ? std::optional(row.substr(start, size)) : std::nullopt;
}

const char* CutFrame(const FrameGroup& group, const char* value, int index, char* scratch) {
  const size_t size = group.stripe_bytes;
  if (group.stripes == 1) return value + index * size;
  constexpr void (*kCutters[])(const char*, size_t, char*) = {CutGreyFrame<0>, CutGreyFrame<1>,
                                                              CutGreyFrame<2>, CutGreyFrame<3>};
  const size_t done = StripesInRegisters(group);
  if (done > 0) kCutters[index](value, done, scratch);
  CopyStripes({group.stripes - done, size, group.count * size, size},
              value + (done * group.count + index) * size, scratch + done * size);
  return scratch;
}

void StackFrames(const FrameGroup& group, std::span<const PlainFrame> frames, char* value) {
  const size_t size = group.stripe_bytes;
  const size_t done = StripesInRegisters(group);
  StackGreyFrames(frames, done, value);
  for (int i = 0; i < group.count; ++i) {
    CopyStripes({group.stripes - done, size, size, group.count * size},
                frames[i].data + done * size, value + (done * group.count + i) * size);
  }
}

}  // namespace replayring

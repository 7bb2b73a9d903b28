#include "server/persistence/inventory.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"

namespace replayring {
namespace {

// In the order of FileKind.
constexpr const char* kPrefixes[] = {"log", "patches", "records", "parameters", "streams"};

void Extend(std::vector<Range>& ranges, Range range) {
  if (!ranges.empty() && ranges.back().stop == range.start) {
    ranges.back().stop = range.stop;
  } else {
    ranges.push_back(range);
  }
}

// Patches are many and scattered. One range around them all is enough to write them again.
void Surround(std::vector<Range>& ranges, Range range) {
  if (ranges.empty()) ranges.push_back(range);
  ranges[0] = {std::min(ranges[0].start, range.start), std::max(ranges[0].stop, range.stop)};
}

void MergeRanges(StreamRanges& into, const StreamRanges& from) {
  for (const auto& [key, ranges] : from) {
    std::vector<Range>& merged = into[key];
    merged.insert(merged.end(), ranges.begin(), ranges.end());
  }
}

}  // namespace

std::optional<FileName> FileName::Parse(const std::string& name) {
  uint64_t number = 0;
  if (!absl::SimpleAtoi(name.substr(name.find('-') + 1), &number)) return std::nullopt;
  for (size_t kind = 0; kind < std::size(kPrefixes); ++kind) {
    const FileName candidate{static_cast<FileKind>(kind), number};
    if (candidate.ToString() == name) return candidate;
  }
  return std::nullopt;
}

std::string FileName::ToString() const {
  return absl::StrFormat("%s-%010d", kPrefixes[static_cast<int>(kind)], number);
}

void Normalize(std::vector<Range>& ranges, Range bounds) {
  std::ranges::sort(ranges, {}, &Range::start);
  std::vector<Range> joined;
  for (const Range& range : ranges) {
    const Range kept = range.Within(bounds);
    if (kept.size() == 0) continue;
    if (joined.empty() || joined.back().stop < kept.start) joined.push_back(kept);
    joined.back().stop = std::max(joined.back().stop, kept.stop);
  }
  ranges = std::move(joined);
}

void Unsaved::Merge(const Unsaved& other) {
  MergeRanges(records, other.records);
  MergeRanges(patches, other.patches);
  MergeRanges(weights, other.weights);
  for (const auto& [table, more] : other.fields) fields[table].insert(more.begin(), more.end());
}

void FileInfo::Note(const disk::Event& event) {
  const disk::Event::Settle& settle = event.settle();
  const disk::Event::Write& write = settle.has_patch() ? settle.patch() : event.write();
  for (int i = 0; i < write.streams_size(); ++i) {
    Extend((settle.has_patch() ? contents.patches
                               : contents.records)[{event.table(), write.streams(i)}],
           {write.positions(i), write.positions(i) + write.counts(i)});
  }
  if (settle.has_patch())
    contents.fields[event.table()].insert(settle.fields().begin(), settle.fields().end());
}

void FileInfo::Note(const disk::Image& image) {
  const StreamKey key{image.table(), image.stream()};
  const Range range{image.position(), image.position() + image.count()};
  if (name.kind == FileKind::kRecords) return Extend(contents.records[key], range);
  Surround((image.fields().empty() ? contents.weights : contents.patches)[key], range);
  contents.fields[image.table()].insert(image.fields().begin(), image.fields().end());
}

}  // namespace replayring

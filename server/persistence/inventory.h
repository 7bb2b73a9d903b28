#pragma once

// The files of a data folder, and which records each has.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "replayring/disk/format.pb.h"
#include "server/sampling/slice_rules.h"

namespace replayring {

// Files of one checkpoint are read in this order, after all of the log. Its lists of streams are
// read first, as parts of the checkpoint itself.
enum class FileKind : uint8_t { kLog, kPatches, kRecords, kParameters, kStreams };

struct FileName {
  // Nothing for a name that is not one of ours.
  static std::optional<FileName> Parse(const std::string& name);
  // Such as "log-0000000007".
  std::string ToString() const;

  FileKind kind;
  uint64_t number;
};

// A table's id and a stream's serial.
using StreamKey = std::pair<uint64_t, uint64_t>;
using StreamRanges = absl::flat_hash_map<StreamKey, std::vector<Range>>;

// Sorts the ranges, joins those that touch, and drops what lies outside `bounds`.
void Normalize(std::vector<Range>& ranges, Range bounds);

// What has to be written again, because it has changed or its file is to go.
struct Unsaved {
  void Merge(const Unsaved& other);

  // Whole records.
  StreamRanges records;
  // Some fields of records; which ones, for each table; and weights.
  StreamRanges patches;
  std::map<uint64_t, std::set<size_t>> fields;
  StreamRanges weights;
};

struct FileInfo {
  // Takes note of a frame.
  void Note(const disk::Event& event);
  void Note(const disk::Image& image);

  FileName name;
  uint64_t size = 0;
  // What would be unsaved without this file, if none of it had been evicted.
  Unsaved contents;
};

}  // namespace replayring

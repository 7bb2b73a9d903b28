#include "server/persistence/validate.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>
#include <utility>

#include "common/base/limits.h"
#include "server/persistence/inventory.h"
#include "server/schema/options.h"
#include "server/storage/range.h"

namespace replayring {
namespace {

using Numbers = google::protobuf::RepeatedField<int64_t>;

// Far beyond any run, and far from wrapping around.
constexpr int64_t kHuge = int64_t{1} << 61;

constexpr uint64_t kMaxPrioritySlots = uint64_t{1} << 56;

template <typename... Number>
bool AreCounts(Number... numbers) {
  return ((std::cmp_greater_equal(numbers, 0) && std::cmp_less(numbers, kHuge)) && ...);
}

template <typename Items, typename Projection = std::identity>
bool AreDistinct(const Items& items, Projection projection = {}) {
  std::set<std::decay_t<std::invoke_result_t<Projection, decltype(*items.begin())>>> seen;
  return std::ranges::all_of(
      items, [&](const auto& item) { return seen.insert(std::invoke(projection, item)).second; });
}

bool AreNormal(const v1::TableOptions& options) {
  const absl::StatusOr<v1::TableOptions> normal = NormalizeOptions(options);
  return normal.ok() && DescribeDifferences(options, *normal).empty();
}

// The records that a queue's items cover, or -1 if they are out of order or are not held.
int64_t CountQueued(const Numbers& entries, int64_t item_length, Range held, int64_t arrivals) {
  int64_t records = 0;
  int64_t last_arrival = -1;
  for (int i = 0; i + 3 < entries.size(); i += 4) {
    const int64_t position = entries[i];
    const int64_t count = entries[i + 1];
    const int64_t arrival = entries[i + 2];
    const int64_t step = entries[i + 3];
    if (!AreCounts(position, step) || position < held.start || count < 1 ||
        count > (held.stop - position) / item_length || arrival <= last_arrival ||
        arrival >= arrivals || step < 1 || count - 1 > (arrivals - 1 - arrival) / step)
      return -1;
    held.start = position + count * item_length;
    last_arrival = arrival + (count - 1) * step;
    records += count * item_length;
  }
  return entries.size() % 4 == 0 ? records : -1;
}

bool IsValidStream(const disk::Checkpoint::Stream& stream, const disk::Checkpoint::Table& table) {
  const v1::TableOptions& options = table.options();
  const int64_t length = SliceLength(options);
  const Range held{stream.oldest(), stream.end()};
  if (!AreCounts(held.start, held.stop, stream.window_start(), stream.serial()) ||
      stream.priority_slots() > kMaxPrioritySlots ||
      (stream.priority_slots() != 0 && std::cmp_less(stream.priority_slots(), held.size())) ||
      held.size() < 0 || held.size() > (table.has_schema() ? options.stream_capacity() : 0))
    return false;
  const Numbers& gaps = stream.gaps();
  const int64_t unfinished = held.stop - stream.window_start();
  const bool has_ages = options.has_max_records() || options.has_max_bytes();
  return std::ranges::is_sorted(gaps) &&
         (gaps.empty() || (gaps[0] > held.start && *gaps.rbegin() <= held.stop)) &&
         unfinished >= 0 && (!options.fresh() || unfinished < length) &&
         CountQueued(stream.fresh(), length, held, table.arrivals()) >= 0 &&
         CountQueued(stream.ages(), 1, held, table.arrivals()) == (has_ages ? held.size() : 0);
}

bool IsValidWrite(const disk::Event::Write& write) {
  const int runs = write.streams_size();
  if (write.rows() < 0 || write.rows() > kMaxRecordsPerCall || write.positions_size() != runs ||
      write.first_rows_size() != runs || write.counts_size() != runs ||
      write.evicted_streams_size() != write.evicted_before_size())
    return false;
  int64_t used = 0;
  for (int i = 0; i < runs; ++i) {
    if (!AreCounts(write.streams(i), write.positions(i), write.first_rows(i), write.counts(i)) ||
        write.first_rows(i) < used || write.counts(i) == 0)
      return false;
    used = write.first_rows(i) + write.counts(i);
  }
  return used <= write.rows();
}

}  // namespace

bool IsValid(const disk::Checkpoint::Table& table) {
  using Stream = disk::Checkpoint::Stream;
  const auto is_slot = [&](uint64_t slot) {
    return std::cmp_less(slot, table.streams_size() + table.free_slots_size());
  };
  const auto is_stream_file = [](const std::string& name) {
    return FileName::Parse(name).value_or(FileName{}).kind == FileKind::kStreams;
  };
  return table.stream_files_size() <= 2 &&
         std::ranges::all_of(table.stream_files(), is_stream_file) && AreNormal(table.options()) &&
         AreDistinct(table.free_slots()) && std::ranges::all_of(table.free_slots(), is_slot) &&
         AreCounts(table.next_serial(), table.arrivals(), table.inserted(), table.sampled(),
                   table.fresh_served(), table.fallback_served(), table.fresh_dropped()) &&
         std::isfinite(table.waived()) && IsValidWeight(table.largest_weight()) &&
         AreDistinct(table.streams(), &Stream::name) &&
         AreDistinct(table.streams(), &Stream::serial) &&
         std::ranges::all_of(table.streams(), [&](const Stream& stream) {
           return stream.serial() < table.next_serial() && IsValidStream(stream, table);
         });
}

bool IsValid(const disk::Checkpoint& checkpoint) {
  using Table = disk::Checkpoint::Table;
  return AreCounts(checkpoint.number(), checkpoint.next_segment(), checkpoint.next_event() - 1,
                   checkpoint.last_event()) &&
         AreDistinct(checkpoint.files(), &disk::Checkpoint::File::name) &&
         AreDistinct(checkpoint.tables(), &Table::id) &&
         AreDistinct(checkpoint.tables(), &Table::name) &&
         std::ranges::all_of(checkpoint.tables(),
                             [](const Table& table) { return IsValid(table); });
}

bool IsValid(const disk::Event& event) {
  const disk::Event::Open& open = event.open();
  return AreCounts(event.number()) && IsValidWrite(event.write()) &&
         (!event.has_create() || AreNormal(event.create().options())) &&
         open.names_size() == open.streams_size() &&
         std::ranges::all_of(open.streams(), AreCounts<uint64_t>);
}

bool IsValid(const disk::Image& image) {
  return AreCounts(image.position()) && image.count() >= 0 && image.count() <= kMaxRecordsPerCall &&
         AreDistinct(image.fields());
}

bool IsValid(const disk::Parameters& parameters) {
  return parameters.version() > 0 && parameters.version() < kHuge;
}

}  // namespace replayring

#include "server/persistence/validate.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>
#include <utility>

#include "common/base/limits.h"
#include "server/persistence/inventory.h"
#include "server/sampling/position_set.h"
#include "server/sampling/unit_queue.h"
#include "server/schema/definition.h"
#include "server/schema/edits.h"
#include "server/schema/option_text.h"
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

bool AreWithin(const disk::Checkpoint::Positions& saved, Range held) {
  if (saved.words().empty()) return true;
  if (saved.first_word() < 0 || saved.first_word() > held.stop / PositionSet::kWordBits)
    return false;
  const PositionSet positions(saved);
  return positions.From(0).value_or(held.start) >= held.start && !positions.From(held.stop);
}

// Whether the units lie in order within the stream, and the queue and the epoch have only those.
bool AreValidUnits(const disk::Checkpoint::Stream& saved, Range held,
                   const v1::TableOptions& options) {
  if (saved.unit_start() < -1 || saved.unit_start() > held.stop ||
      !AreWithin(saved.unit_firsts(), held) || !AreWithin(saved.episode_lasts(), held) ||
      !AreWithin(saved.epoch_left(), held) ||
      (!options.episodes() && held.stop - saved.unit_start() >= SliceLength(options)))
    return false;
  const PositionSet firsts(saved.unit_firsts());
  const PositionSet lasts(saved.episode_lasts());
  const PositionSet left(saved.epoch_left());
  int64_t stop = held.start;
  int64_t known = 0;
  for (auto first = firsts.From(0); first; first = firsts.From(*first + 1)) {
    if (*first < stop) return false;
    stop = options.episodes() ? lasts.From(*first).value_or(held.stop) + 1
                              : *first + SliceLength(options);
    known += left.Contains(*first) ? 1 : 0;
  }
  for (int i = 0; options.episodes() && i + 3 < saved.fresh_size(); i += 4) {
    for (int64_t j = 0; j < saved.fresh(i + 1); ++j) {
      if (!firsts.Contains(saved.fresh(i) + j)) return false;
    }
  }
  // Later units are added after the last word.
  const auto ends_in_time = [&](const PositionSet& set) {
    return set.words().empty() ||
           set.first_word() + std::ssize(set.words()) - 1 <=
               std::max<int64_t>(saved.unit_start(), held.start) / PositionSet::kWordBits;
  };
  return known == left.size() && (firsts.size() == 0 || stop <= saved.unit_start()) &&
         ends_in_time(firsts) && ends_in_time(lasts);
}

bool AreValidQueueUnits(const Numbers& numbers, Range held, const v1::TableOptions& options) {
  if (numbers.size() % UnitQueue::kNumbersPerUnit != 0) return false;
  std::vector<int64_t> starts;
  for (int i = 0; i < numbers.size(); i += UnitQueue::kNumbersPerUnit) {
    const int64_t start = starts.emplace_back(numbers[i]);
    const int64_t length = numbers[i + 1];
    const int64_t state = numbers[i + 4];
    if (start < held.start || length < 1 || length > held.stop - start ||
        (!options.episodes() && length != options.slice_len()) || !AreCounts(numbers[i + 3]) ||
        state <= disk::UNIT_STATE_UNSPECIFIED || state > disk::UnitState_MAX)
      return false;
  }
  std::ranges::sort(starts);
  return std::ranges::adjacent_find(starts) == starts.end();
}

bool IsValidInView(const disk::Checkpoint::Stream& saved, Range held,
                   const v1::TableOptions& options, int64_t arrivals) {
  const int64_t length = SliceLength(options);
  const int64_t unfinished = held.stop - saved.window_start();
  const bool has_units = options.episodes() || options.fallback() == v1::FALLBACK_EPOCH;
  return AreCounts(saved.window_start(), saved.served_to(), saved.priority_origin()) &&
         saved.served_to() <= held.stop && saved.priority_origin() <= held.start &&
         saved.priority_slots() <= kMaxPrioritySlots &&
         (saved.priority_slots() == 0 ||
          std::cmp_greater_equal(saved.priority_slots(), held.size())) &&
         unfinished >= 0 && (!options.fresh() || unfinished < length) &&
         CountQueued(saved.fresh(), length, held, options.episodes() ? 2 * arrivals : arrivals) >=
             0 &&
         (!has_units || AreValidUnits(saved, held, options)) &&
         AreValidQueueUnits(saved.units(), held, options);
}

bool IsValidStream(const disk::Checkpoint::Stream& stream, const disk::Checkpoint::Table& table,
                   const disk::Definition& definition) {
  const v1::TableOptions& options = definition.views(0).options();
  const Range held{stream.oldest(), stream.end()};
  if (!AreCounts(held.start, held.stop, stream.serial(), stream.partial_records()) ||
      held.size() < 0 ||
      held.size() >
          (table.has_schema() ? std::min(options.stream_capacity(), table.arrivals()) : 0) ||
      stream.views_size() != table.views_size())
    return false;
  for (int i = 0; i < definition.views_size(); ++i) {
    if (!IsValidInView(i == 0 ? stream : stream.views(i - 1), held, definition.views(i).options(),
                       table.arrivals()))
      return false;
  }
  const int64_t reach = held.size() > 0 ? std::min(held.start, kMaxStackedFrames) : 0;
  if (stream.kept_before_oldest() < 0 || stream.kept_before_oldest() > reach) return false;
  const Numbers& gaps = stream.gaps();
  return std::ranges::is_sorted(gaps) &&
         (gaps.empty() || (gaps[0] > held.start && *gaps.rbegin() <= held.stop)) &&
         CountQueued(stream.ages(), 1, held, table.arrivals()) ==
             (HasTableLimit(options) ? held.size() : 0);
}

bool AreValidCounts(const disk::Checkpoint::Table& view) {
  return AreCounts(view.inserted(), view.sampled(), view.fresh_served(), view.fallback_served(),
                   view.fresh_dropped(), view.epoch(), view.queue().redelivered()) &&
         std::ranges::all_of(view.queue().settled(), AreCounts<int64_t>) &&
         std::isfinite(view.waived()) && IsValidWeight(view.largest_weight());
}

bool IsValidDefinition(const disk::Definition& definition) {
  const auto& views = definition.views();
  if (views.empty() || std::cmp_greater(views.size(), kMaxViews) ||
      views[0].name() != kDefaultView || !AreNormal(views[0].options()) ||
      !AreDistinct(views, &disk::Definition::View::name))
    return false;
  return std::all_of(views.begin() + 1, views.end(), [&](const disk::Definition::View& view) {
    const absl::StatusOr<v1::TableOptions> normal =
        NormalizeView(view.options(), views[0].options());
    return !view.name().empty() && normal.ok() &&
           DescribeDifferences(view.options(), *normal).empty();
  });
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

bool IsValidSettle(const disk::Event::Settle& settle) {
  const auto is_length = [](int64_t count) { return count > 0 && AreCounts(count); };
  return settle.state() >= disk::UNIT_STATE_FINISHED && settle.state() <= disk::UnitState_MAX &&
         settle.positions_size() == settle.streams_size() &&
         settle.counts_size() == settle.streams_size() &&
         std::ranges::all_of(settle.positions(), AreCounts<int64_t>) &&
         std::ranges::all_of(settle.counts(), is_length) && IsValidWrite(settle.patch()) &&
         settle.has_patch() != settle.fields().empty() && AreDistinct(settle.fields());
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
  const disk::Definition definition = DefinitionOf(table);
  return table.stream_files_size() <= 2 &&
         std::ranges::all_of(table.stream_files(), is_stream_file) &&
         IsValidDefinition(definition) && table.views_size() == definition.views_size() - 1 &&
         AreDistinct(table.free_slots()) && std::ranges::all_of(table.free_slots(), is_slot) &&
         AreCounts(table.next_serial(), table.arrivals()) && AreValidCounts(table) &&
         std::ranges::all_of(table.views(), AreValidCounts) &&
         AreDistinct(table.streams(), &Stream::name) &&
         AreDistinct(table.streams(), &Stream::serial) &&
         std::ranges::all_of(table.streams(), [&](const Stream& stream) {
           return stream.serial() < table.next_serial() && IsValidStream(stream, table, definition);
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
         (!event.has_settle() || IsValidSettle(event.settle())) &&
         (!event.has_create() || AreNormal(event.create().options())) &&
         (!event.has_define() || IsValidDefinition(event.define())) &&
         open.names_size() == open.streams_size() &&
         std::ranges::all_of(open.streams(), AreCounts<uint64_t>);
}

bool IsValid(const disk::Image& image) {
  return AreCounts(image.position()) && image.count() >= 0 && image.count() <= kMaxRecordsPerCall &&
         AreDistinct(image.fields()) && image.priority_alpha() >= 0;
}

bool IsValid(const disk::Parameters& parameters) {
  return parameters.version() > 0 && parameters.version() < kHuge;
}

}  // namespace replayring

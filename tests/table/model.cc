#include "tests/table/model.h"

#include <algorithm>

namespace replayring {

void Model::Define(const v1::TableInfo& info, bool is_recovering) {
  Evict(info.options());
  options_ = info.options();
  view_options_ = {{kDefaultView, options_}};
  for (const v1::ViewInfo& view : info.views()) view_options_[view.name()] = view.options();
  std::erase_if(views, [&](const auto& entry) { return !view_options_.contains(entry.first); });
  for (auto& [name, view] : views) {
    if (view_options_[name].fallback() != v1::FALLBACK_PRIORITY) view.ForgetPriorities();
  }
  if (!is_recovering || size() == 0) Settle();
}

void Model::Settle() {
  for (const auto& [name, options] : view_options_)
    views.try_emplace(name, options, streams).first->second.Alter(options, streams);
}

void Model::Evict(const v1::TableOptions& limits) {
  for (auto& [name, stream] : streams) {
    while (std::ssize(stream.records) > limits.stream_capacity()) stream.records.pop_front();
    // A table without a limit does not know in which order its records came.
    if (options_.has_max_records() || options_.has_max_bytes()) continue;
    for (ModelRecord& record : stream.records)
      record.arrival = arrivals_ + record.position - stream.end;
  }
  while ((limits.has_max_records() && size() > limits.max_records()) ||
         (limits.has_max_bytes() && BytesWith(limits) > limits.max_bytes())) {
    const auto age = [](const auto& entry) {
      const ModelStream& stream = entry.second;
      return std::pair(stream.records.empty() ? INT64_MAX : stream.records.front().arrival,
                       stream.slot);
    };
    std::ranges::min_element(streams, {}, age)->second.records.pop_front();
  }
  for (auto& [name, view] : views) view.DropEvicted(streams);
}

void Model::Open(const std::string& name) {
  if (!streams.contains(name)) {
    if (free_slots_.empty()) free_slots_.push_back(streams.size());
    streams[name].slot = free_slots_.back();
    free_slots_.pop_back();
  }
  streams[name].gap = true;
  for (auto& [view_name, view] : views) view.LeaveGap(name);
}

void Model::Append(const std::string& name, const Step& step) {
  ModelStream& stream = streams.at(name);
  stream.records.push_back({step, stream.end++, arrivals_++, std::exchange(stream.gap, false)});
  stream.last = step;
  for (auto& [view_name, view] : views) view.Append(name, stream.records.back());
  Evict(options_);
}

void Model::DropStream(const std::string& name) {
  free_slots_.push_back(streams.at(name).slot);
  streams.erase(name);
  for (auto& [view_name, view] : views) view.DropStream(name);
}

void Model::Clear() {
  for (auto& [name, stream] : streams) stream.records.clear();
  for (auto& [name, view] : views) view.Clear(view_options_[name], streams);
  Settle();
}

ModelRecord* Model::Find(const std::string& name, int64_t position) {
  std::deque<ModelRecord>& records = streams.at(name).records;
  const auto found = std::ranges::find(records, position, &ModelRecord::position);
  return found == records.end() ? nullptr : &*found;
}

int64_t Model::size() const {
  int64_t size = 0;
  for (const auto& [name, stream] : streams) size += std::ssize(stream.records);
  return size;
}

int64_t Model::BytesWith(const v1::TableOptions& options) const {
  static const size_t kFixed = Ok(Schema::Of(MakeRecords({}), 1)).record_bytes();
  static const size_t kFixedOfNote = Ok(Schema::Of(MakeAdded("note", {}), 1)).record_bytes();
  size_t bytes = HasAdded(options, "number") ? size() * sizeof(int64_t) : 0;
  const bool has_note = HasAdded(options, "note");
  for (const auto& [name, stream] : streams) {
    for (const ModelRecord& record : stream.records) {
      bytes += kFixed + TextOf(record.step.value).size();
      if (has_note) bytes += kFixedOfNote + TextOf(record.note).size();
    }
  }
  return static_cast<int64_t>(bytes);
}

bool Model::AdmitsWrite() const {
  return std::ranges::none_of(
      views, [&](const auto& entry) { return entry.second.HoldsBackWrites(streams); });
}

}  // namespace replayring

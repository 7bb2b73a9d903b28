#include "server/schema/queue_options.h"

#include <algorithm>

#include "common/base/errors.h"
#include "common/tensor/key.h"
#include "server/schema/option_text.h"

namespace replayring {
namespace {

using ChainedView = disk::Definition::View;

// Null if it has none.
const char* FirstQueueOption(const v1::TableOptions& o) {
  return o.has_lease()            ? "lease"
         : o.has_max_deliveries() ? "max_deliveries"
         : o.has_after()          ? "after"
         : BlocksWrites(o)        ? "when_full=\"block\""
         : o.has_version_key()    ? "version_key"
                                  : nullptr;
}

// Null if it follows none that exists.
const ChainedView* ViewBefore(const disk::Definition& table, const ChainedView& view) {
  const auto found = std::ranges::find(table.views(), view.options().after(), &ChainedView::name);
  return found != table.views().end() ? &*found : nullptr;
}

v1::TableOptions OnlyCuts(const v1::TableOptions& options) {
  v1::TableOptions source = options;
  v1::TableOptions cuts;
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  for (const char* name :
       {"slice_len", "episodes", "cross_episodes", "end_key", "end_keys", "traj_key"})
    fields.push_back(v1::TableOptions::descriptor()->FindFieldByName(name));
  v1::TableOptions::GetReflection()->SwapFields(&cuts, &source, fields);
  return cuts;
}

absl::Status CheckFollows(const disk::Definition& table, const ChainedView& view) {
  const std::string follows =
      absl::StrCat("view ", Quote(view.name()), " comes after ", Quote(view.options().after()));
  const ChainedView* before = ViewBefore(table, view);
  if (before == nullptr) return Error(Reason::kBadOptions, follows, ", but there is no such view");
  if (DepthOf(table, view) >= table.views_size())
    return Error(Reason::kBadOptions, follows, ", and so after itself");
  if (before->options().fallback() != v1::FALLBACK_NONE)
    return Error(Reason::kBadOptions, follows, ", which therefore needs fallback=\"none\"");
  const std::string difference =
      DescribeDifferences(OnlyCuts(before->options()), OnlyCuts(view.options()));
  if (difference.empty()) return absl::OkStatus();
  return Error(Reason::kBadOptions, follows, ", so both must cut the same units, but there ",
               difference);
}

// Writes would wait for the view, and its samples for more writes.
absl::Status CheckReachesMinSize(const disk::Definition& table, const ChainedView& blocking) {
  const v1::TableOptions& limits = table.views(0).options();
  for (const ChainedView* view = &blocking; view != nullptr; view = ViewBefore(table, *view)) {
    const int64_t min_size = view->options().min_size();
    if (min_size == 0 || (min_size <= limits.stream_capacity() && !limits.has_max_bytes() &&
                          (!limits.has_max_records() || min_size <= limits.max_records())))
      continue;
    return Error(Reason::kBadOptions, "view ", Quote(blocking.name()),
                 " could block all writes before view ", Quote(view->name()),
                 " has reached its min_size of ", min_size,
                 ", which must be at most stream_capacity and max_records, and 0 with max_bytes");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckQueueOptions(const v1::TableOptions& o) {
  constexpr double kMinLeaseSeconds = 1e-3;
  constexpr double kMaxLeaseSeconds = 1e9;
  if (!v1::WhenFull_IsValid(o.when_full()))
    return Error(Reason::kBadOptions, "when_full ", static_cast<int>(o.when_full()), " is unknown");
  if (const char* name = FirstQueueOption(o); name != nullptr && o.fallback() != v1::FALLBACK_NONE)
    return Error(Reason::kBadOptions, name, " needs fallback=\"none\"");
  const bool is_in_range = o.lease() >= kMinLeaseSeconds && o.lease() <= kMaxLeaseSeconds;
  if (o.has_lease() && !is_in_range) {
    return Error(Reason::kBadOptions, "lease must be from ", kMinLeaseSeconds, " to ",
                 kMaxLeaseSeconds, " seconds, but is ", o.lease());
  }
  if (o.has_max_deliveries() && !o.has_lease())
    return Error(Reason::kBadOptions, "max_deliveries needs lease");
  if (o.has_max_deliveries() && o.max_deliveries() < 1)
    return Error(Reason::kBadOptions, "max_deliveries must be at least 1, but is ",
                 o.max_deliveries());
  if (!o.has_after()) return absl::OkStatus();
  const absl::Status name = CheckName("view name", o.after());
  return name.ok() ? name : Error(Reason::kBadOptions, "after: ", name.message());
}

int DepthOf(const disk::Definition& table, const ChainedView& view) {
  int depth = 0;
  // The bound is for a circle, which LinkQueues refuses.
  for (const ChainedView* before = ViewBefore(table, view);
       before != nullptr && depth < table.views_size(); before = ViewBefore(table, *before))
    ++depth;
  return depth;
}

absl::Status LinkQueues(disk::Definition& table) {
  for (const ChainedView& view : table.views()) {
    if (view.options().has_after()) RR_RETURN_IF_ERROR(CheckFollows(table, view));
  }
  for (ChainedView& view : *table.mutable_views()) {
    const v1::TableOptions& options = view.options();
    if (BlocksWrites(options)) RR_RETURN_IF_ERROR(CheckReachesMinSize(table, view));
    const bool is_followed = std::ranges::any_of(table.views(), [&](const ChainedView& other) {
      return other.options().after() == view.name();
    });
    view.set_is_queue(options.fallback() == v1::FALLBACK_NONE &&
                      (view.is_queue() || is_followed || FirstQueueOption(options) != nullptr));
  }
  return absl::OkStatus();
}

}  // namespace replayring

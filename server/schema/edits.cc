#include "server/schema/edits.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <utility>

#include "common/base/limits.h"
#include "common/wire/codec.h"
#include "server/schema/definition.h"
#include "server/schema/option_text.h"
#include "server/schema/options.h"
#include "server/schema/queue_options.h"

namespace replayring {
namespace {

using SavedView = disk::Definition::View;
using Option = google::protobuf::FieldDescriptor;

constexpr const char* kStorageOptions[] = {"stream_capacity", "max_records", "max_bytes",
                                           "compression",     "defaults",    "next_of",
                                           "frame_stack",     "ragged",      "json"};
// Altering these adds to them.
constexpr const char* kGrowingOptions[] = {"defaults", "ragged", "json"};

// Null if there is none.
const Option* OptionNamed(const std::string& name) {
  return v1::TableOptions::descriptor()->FindFieldByName(name);
}

void ClearOption(v1::TableOptions& options, const std::string& name) {
  v1::TableOptions::GetReflection()->ClearField(&options, OptionNamed(name));
}

bool AgreeOn(const v1::TableOptions& a, const v1::TableOptions& b, const std::string& name) {
  return DescribeValue(a, *OptionNamed(name)) == DescribeValue(b, *OptionNamed(name));
}

absl::Status BelongsToTable(absl::string_view option) {
  return Error(Reason::kBadOptions, option, " is about storage, so only the table has it");
}

// The options as a user would have given them, so that defaults can follow the options that change.
v1::TableOptions WithoutFilledIn(v1::TableOptions options) {
  for (const char* name : {"strict_length", "fresh", "fallback", "truncated_key", "init_key",
                           "ratio_tolerance", "priority_alpha", "priority_beta"}) {
    v1::TableOptions filled = options;
    ClearOption(filled, name);
    FillDefaults(filled);
    if (AgreeOn(options, filled, name)) ClearOption(options, name);
  }
  return options;
}

// Clears those of the old options that only a replaced one needed.
void ClearLeftovers(v1::TableOptions& options, const std::vector<std::string>& changed) {
  const auto clear = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (std::ranges::count(changed, name) == 0) ClearOption(options, name);
    }
  };
  const auto is_changed = [&](const char* name) { return std::ranges::count(changed, name) > 0; };
  if (is_changed("slice_len") && options.has_slice_len() && options.episodes()) {
    clear({"episodes", "pad_output"});
  }
  if (is_changed("episodes") && options.episodes()) {
    clear({"slice_len", "cross_episodes", "strict_length", "span_left", "span_right",
           "truncated_key", "init_key"});
  }
  if (is_changed("cross_episodes") && options.cross_episodes())
    clear({"end_key", "end_keys", "traj_key"});
  if (is_changed("end_key") && options.has_end_key()) clear({"end_keys"});
  if (is_changed("end_keys") && !options.end_keys().empty()) clear({"end_key"});
  if (!options.has_lease()) clear({"max_deliveries"});
  if (!options.has_samples_per_insert()) clear({"ratio_tolerance"});
  if (options.fallback() != v1::FALLBACK_PRIORITY) {
    clear({"priority_alpha", "priority_beta", "priority_key"});
  }
}

absl::Status AddDefaults(v1::TableOptions& options, const v1::TableOptions& added) {
  const int known = options.defaults_size();
  for (const v1::TableOptions::Default& entry : added.defaults()) {
    const Key key = DecodeKey(entry.key());
    const auto last = options.defaults().begin() + known;
    const auto old = std::find_if(options.defaults().begin(), last,
                                  [&](const auto& other) { return DecodeKey(other.key()) == key; });
    if (old == last) {
      *options.add_defaults() = entry;
    } else if (!google::protobuf::util::MessageDifferencer::Equals(*old, entry)) {
      return Error(Reason::kBadOptions, "key ", KeyName(key), " has another default already");
    }
  }
  return absl::OkStatus();
}

v1::TableOptions InheritBoundaries(v1::TableOptions view, const v1::TableOptions& table) {
  if (view.cross_episodes() || NamesBoundaries(view)) return view;
  if (table.has_end_key()) *view.mutable_end_key() = table.end_key();
  if (table.has_traj_key()) *view.mutable_traj_key() = table.traj_key();
  *view.mutable_end_keys() = table.end_keys();
  return view;
}

absl::StatusOr<v1::TableOptions> NormalizeFor(const v1::TableOptions& table,
                                              const std::string& name, v1::TableOptions options) {
  if (IsDefaultView(name)) return NormalizeOptions(std::move(options));
  auto normalized = NormalizeView(std::move(options), table);
  return normalized.ok() ? normalized : InView(name, normalized.status());
}

SavedView* FindView(disk::Definition& table, const std::string& name) {
  if (IsDefaultView(name)) return table.mutable_views(0);
  const auto found = std::ranges::find(*table.mutable_views(), name, &SavedView::name);
  return found != table.mutable_views()->end() ? &*found : nullptr;
}

void SetOptions(disk::Definition& table, SavedView& view, v1::TableOptions options) {
  if (DescribeDifferences(view.options(), options).empty()) return;
  if (view.has_options() && !view.has_created_with()) *view.mutable_created_with() = view.options();
  if (options.fallback() == v1::FALLBACK_PRIORITY &&
      view.options().fallback() != options.fallback()) {
    table.set_last_priority_set(table.last_priority_set() + 1);
    view.set_priority_set(table.last_priority_set());
  }
  *view.mutable_options() = std::move(options);
}

absl::Status InsertView(disk::Definition& table, const std::string& name,
                        v1::TableOptions options) {
  RR_RETURN_IF_ERROR(CheckName("view name", name));
  if (std::cmp_greater_equal(table.views_size(), kMaxViews)) {
    return Error(Reason::kTooMany, "the table has ", kMaxViews, " views, which is the limit");
  }
  SavedView& view = *table.add_views();
  view.set_name(name);
  SetOptions(table, view, std::move(options));
  std::sort(table.mutable_views()->begin() + 1, table.mutable_views()->end(),
            [](const SavedView& a, const SavedView& b) { return a.name() < b.name(); });
  auto& dropped = *table.mutable_dropped();
  dropped.erase(std::remove(dropped.begin(), dropped.end(), name), dropped.end());
  return absl::OkStatus();
}

// `Info` is the other shard's ViewInfo, or for the default view its CreateTableRequest.
template <typename Info>
absl::Status FollowView(disk::Definition& table, const std::string& name, const Info& info) {
  const auto normalize = [&](const v1::TableOptions& options) {
    return IsDefaultView(name) ? NormalizeOptions(options) : NormalizeView(options, {});
  };
  RR_ASSIGN_OR_RETURN(const v1::TableOptions options, normalize(info.options()));
  if (FindView(table, name) == nullptr) {
    if (std::ranges::count(table.dropped(), name) > 0) return absl::OkStatus();
    RR_RETURN_IF_ERROR(InsertView(table, name, options));
  }
  SavedView& view = *FindView(table, name);
  if (view.has_created_with() || !info.has_created_with()) return absl::OkStatus();
  RR_ASSIGN_OR_RETURN(const v1::TableOptions first, normalize(info.created_with()));
  if (DescribeMismatch(view, first).empty()) SetOptions(table, view, options);
  if (DescribeMismatch(view, options).empty()) *view.mutable_created_with() = first;
  return absl::OkStatus();
}

absl::Status FollowFileFor(disk::Definition& table, const std::string& name,
                           const v1::TableOptions& given, const v1::TableOptions& table_in_file) {
  // Not by the table's present options, or altering those would look like a change to the file.
  RR_ASSIGN_OR_RETURN(const v1::TableOptions options,
                      NormalizeFor(table_in_file, name, InheritBoundaries(given, table_in_file)));
  if (FindView(table, name) == nullptr) RR_RETURN_IF_ERROR(InsertView(table, name, options));
  SavedView& view = *FindView(table, name);
  const v1::TableOptions before =
      WithoutFilledIn(view.has_configured() ? view.configured() : CreatedWith(view));
  const v1::TableOptions now = WithoutFilledIn(options);
  std::vector<std::string> changed;
  for (int i = 0; i < v1::TableOptions::descriptor()->field_count(); ++i) {
    const std::string option(v1::TableOptions::descriptor()->field(i)->name());
    if (!AgreeOn(before, now, option)) changed.push_back(option);
  }
  if (changed.empty()) return absl::OkStatus();
  *view.mutable_configured() = options;
  return AlterView(table, name, now, changed);
}

}  // namespace

v1::TableOptions WithoutStorage(v1::TableOptions options) {
  for (const char* name : kStorageOptions) ClearOption(options, name);
  return options;
}

absl::StatusOr<v1::TableOptions> NormalizeView(v1::TableOptions options,
                                               const v1::TableOptions& table) {
  for (const char* name : kStorageOptions) {
    if (!AgreeOn(options, {}, name)) return BelongsToTable(name);
  }
  options.set_stream_capacity(table.stream_capacity() > 0 ? table.stream_capacity()
                                                          : kMaxRecordsPerCall);
  if (table.has_max_records()) options.set_max_records(table.max_records());
  RR_ASSIGN_OR_RETURN(options, NormalizeOptions(std::move(options)));
  return WithoutStorage(std::move(options));
}

absl::Status CheckSameStorage(const v1::TableOptions& before, const v1::TableOptions& after) {
  for (const char* name : {"compression", "next_of", "frame_stack"}) {
    if (AgreeOn(before, after, name)) continue;
    return Error(Reason::kBadOptions, name, " cannot be altered: it is ",
                 DescribeValue(before, *OptionNamed(name)));
  }
  const auto differ =
      std::ranges::mismatch(before.defaults(), after.defaults(), [](const auto& a, const auto& b) {
        return google::protobuf::util::MessageDifferencer::Equals(a, b);
      });
  if (differ.in1 == before.defaults().end()) return absl::OkStatus();
  return Error(Reason::kBadOptions, "the default of key ", KeyName(DecodeKey(differ.in1->key())),
               " cannot change");
}

const v1::TableOptions& CreatedWith(const SavedView& view) {
  return view.has_created_with() ? view.created_with() : view.options();
}

std::string DescribeMismatch(const SavedView& view, const v1::TableOptions& options) {
  if (DescribeDifferences(CreatedWith(view), options).empty()) return "";
  return DescribeDifferences(view.options(), options);
}

disk::Definition FirstDefinition(const v1::TableOptions& normalized) {
  disk::Definition table;
  table.add_views()->set_name(kDefaultView);
  *table.mutable_views(0)->mutable_options() = normalized;
  return table;
}

absl::Status NoView(const disk::Definition& table, const std::string& name) {
  RR_RETURN_IF_ERROR(CheckName("view name", name));
  const bool was_dropped = std::ranges::count(table.dropped(), name) > 0;
  return Error(Reason::kNotFound, "there is no view ", Quote(name),
               was_dropped ? ": it was dropped" : "");
}

absl::Status AddView(disk::Definition& table, const std::string& name,
                     const v1::TableOptions& options) {
  if (IsDefaultView(name)) {
    RR_RETURN_IF_ERROR(CheckName("view name", name));
    return Error(Reason::kBadOptions,
                 "the view \"default\" has the table's own options, which alter changes");
  }
  const SavedView* existing = FindView(table, name);
  // The table may have been altered since the view was made with these options.
  const v1::TableOptions& first = CreatedWith(table.views(0));
  const auto as_at_first = NormalizeView(InheritBoundaries(options, first), {});
  if (existing != nullptr && as_at_first.ok() && DescribeMismatch(*existing, *as_at_first).empty())
    return absl::OkStatus();
  const v1::TableOptions& present = table.views(0).options();
  RR_ASSIGN_OR_RETURN(v1::TableOptions normalized,
                      NormalizeFor(present, name, InheritBoundaries(options, present)));
  if (existing == nullptr) return InsertView(table, name, std::move(normalized));
  const std::string difference = DescribeMismatch(*existing, normalized);
  if (difference.empty()) return absl::OkStatus();
  return Error(Reason::kOptionsDiffer, "view ", Quote(name),
               " exists with other options: ", difference);
}

absl::Status RemoveView(disk::Definition& table, const std::string& name) {
  if (IsDefaultView(name)) {
    return Error(Reason::kBadRequest, "the view \"default\" goes only with its table");
  }
  const auto found = std::ranges::find(table.views(), name, &SavedView::name);
  if (found == table.views().end()) return NoView(table, name);
  for (const SavedView& other : table.views()) {
    if (other.options().after() != name) continue;
    return Error(Reason::kBadRequest, "view ", Quote(name), " cannot be dropped while view ",
                 Quote(other.name()), " comes after it");
  }
  table.mutable_views()->erase(found);
  if (std::cmp_greater_equal(table.dropped_size(), kMaxViews)) {
    table.mutable_dropped()->erase(table.dropped().begin());
  }
  table.add_dropped(name);
  return absl::OkStatus();
}

absl::Status AlterView(disk::Definition& table, const std::string& name,
                       const v1::TableOptions& options, const std::vector<std::string>& changed) {
  SavedView* view = FindView(table, name);
  if (view == nullptr) return NoView(table, name);
  v1::TableOptions altered = WithoutFilledIn(view->options());
  v1::TableOptions source = options;
  std::vector<const Option*> replaced;
  for (const std::string& option : changed) {
    const Option* field = OptionNamed(option);
    if (field == nullptr) return Error(Reason::kBadOptions, "there is no option ", Quote(option));
    if (!IsDefaultView(name) && std::ranges::count(kStorageOptions, option) > 0) {
      return InView(name, BelongsToTable(option));
    }
    if (std::ranges::count(kGrowingOptions, option) == 0 &&
        std::ranges::count(replaced, field) == 0)
      replaced.push_back(field);
  }
  if (std::ranges::count(changed, "defaults") > 0)
    RR_RETURN_IF_ERROR(AddDefaults(altered, options));
  if (std::ranges::count(changed, "ragged") > 0)
    altered.mutable_ragged()->MergeFrom(options.ragged());
  if (std::ranges::count(changed, "json") > 0) altered.mutable_json()->MergeFrom(options.json());
  v1::TableOptions::GetReflection()->SwapFields(&altered, &source, replaced);
  ClearLeftovers(altered, changed);
  const auto is_boundary_key = [](const std::string& option) {
    return option == "end_key" || option == "end_keys" || option == "traj_key";
  };
  const v1::TableOptions& limits = table.views(0).options();
  if (!IsDefaultView(name) &&
      (!HasBoundaries(view->options()) || std::ranges::any_of(changed, is_boundary_key))) {
    altered = InheritBoundaries(std::move(altered), limits);
  }
  RR_ASSIGN_OR_RETURN(altered, NormalizeFor(limits, name, std::move(altered)));
  SetOptions(table, *view, std::move(altered));
  return absl::OkStatus();
}

absl::Status FollowCopy(disk::Definition& table, const v1::CreateTableRequest& copy) {
  RR_RETURN_IF_ERROR(FollowView(table, kDefaultView, copy));
  for (const v1::ViewInfo& view : copy.views()) {
    if (!IsDefaultView(view.name())) RR_RETURN_IF_ERROR(FollowView(table, view.name(), view));
  }
  return absl::OkStatus();
}

absl::Status FollowFile(disk::Definition& table, const v1::CreateTableRequest& file) {
  RR_RETURN_IF_ERROR(FollowFileFor(table, kDefaultView, file.options(), file.options()));
  for (const v1::ViewInfo& view : file.views()) {
    RR_RETURN_IF_ERROR(FollowFileFor(table, view.name(), view.options(), file.options()));
  }
  return absl::OkStatus();
}

}  // namespace replayring

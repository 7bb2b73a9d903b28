#include "client/cpp/table_info.h"

#include <algorithm>
#include <set>

#include "client/cpp/reply.h"
#include "common/wire/codec.h"

namespace replayring::client {

const v1::TableOptions* FindOptions(const v1::TableInfo& info, const std::string& view) {
  if (view == kDefaultView) return &info.options();
  const auto found = std::ranges::find(info.views(), view, &v1::ViewInfo::name);
  return found == info.views().end() ? nullptr : &found->options();
}

absl::Status NoSuchView(const std::string& table, const std::string& view) {
  return Error(Reason::kNotFound, "table ", Quote(table), " has no view ", Quote(view));
}

const v1::TableOptions& OptionsAtCreation(const v1::TableInfo& info) {
  return info.has_created_with() ? info.created_with() : info.options();
}

bool IsPaced(const v1::TableInfo& info) {
  return info.options().has_samples_per_insert() ||
         std::ranges::any_of(info.views(), [](const v1::ViewInfo& view) {
           return view.options().has_samples_per_insert();
         });
}

absl::StatusOr<Schema> FullSchema(const v1::Layout& schema, const v1::TableOptions& options) {
  v1::Layout full = schema;
  std::set<Key> listed;
  for (const v1::Layout::Leaf& leaf : schema.leaves()) listed.insert(DecodeKey(leaf.key()));
  for (const v1::TableOptions::Default& entry : options.defaults()) {
    if (listed.contains(DecodeKey(entry.key()))) continue;
    v1::Layout::Leaf& leaf = *full.add_leaves();
    *leaf.mutable_key() = entry.key();
    leaf.mutable_tensor()->set_dtype(entry.dtype());
    *leaf.mutable_tensor()->mutable_shape() = entry.shape();
  }
  return FromReply(DecodeSchema(full));
}

}  // namespace replayring::client

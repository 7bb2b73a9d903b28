#include "client/cpp/table_info.h"

#include <algorithm>
#include <set>

#include "client/cpp/ragged_keys.h"
#include "client/cpp/reply.h"
#include "common/wire/codec.h"

namespace replayring::client {

const v1::TableOptions* FindOptions(const v1::TableInfo& info, const std::string& view) {
  if (view.empty() || view == kDefaultView) return &info.options();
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
  const auto paces = [](const v1::TableOptions& options) {
    return options.has_samples_per_insert() || options.when_full() == v1::WHEN_FULL_BLOCK;
  };
  return paces(info.options()) || std::ranges::any_of(info.views(), paces, &v1::ViewInfo::options);
}

absl::StatusOr<Schema> FullSchema(const v1::Layout& schema, const v1::TableOptions& options) {
  v1::Layout full = schema;
  std::set<Key> listed;
  for (const v1::Layout::Leaf& leaf : schema.leaves()) listed.insert(DecodeKey(leaf.key()));
  for (const v1::TableOptions::Default& entry : options.defaults()) {
    if (listed.contains(DecodeKey(entry.key()))) continue;
    v1::Layout::Leaf& leaf = *full.add_leaves();
    *leaf.mutable_key() = entry.key();
    v1::Tensor& type = *leaf.mutable_tensor();
    if (!entry.shape().empty() && IsRaggedKey(options, DecodeKey(entry.key()))) {
      type.set_dtype(v1::D_TYPE_BYTES);
      type.mutable_ragged()->set_dtype(entry.dtype());
      type.mutable_ragged()->mutable_shape()->Add(entry.shape().begin() + 1, entry.shape().end());
    } else {
      type.set_dtype(entry.dtype());
      *type.mutable_shape() = entry.shape();
    }
  }
  return FromReply(DecodeSchema(full));
}

}  // namespace replayring::client

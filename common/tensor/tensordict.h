#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/tensor/key.h"
#include "common/tensor/scalar.h"
#include "common/tensor/tensor.h"

namespace replayring {

class TensorDict;

// A JSON value that holds for a whole batch.
struct NonTensor {
  std::string json;
  bool operator==(const NonTensor&) const = default;
};

// One name for each batch dimension, "" for an unnamed one. Empty if none has a name.
using DimNames = std::vector<std::string>;

struct EmptyOptions {
  // Keep the nested TensorDicts and the non-tensor data.
  bool recurse = false;
  // With `recurse`, a nested batch size that is the start of this one becomes it, one that starts
  // with it is kept, and any other is an error.
  std::optional<Shape> batch_size;
  // "" for no device.
  std::optional<std::string> device;
  std::optional<DimNames> names;
};

struct WhereOptions {
  // Also receives the result. It may be the source.
  TensorDict* out = nullptr;
  // Stands in for a leaf that only one of two TensorDicts has, which is an error without it.
  std::optional<Scalar> pad;
  // `out` takes the result's batch size.
  bool update_batch_size = false;
};

// A tree of tensors that share their leading dimensions, like Python's TensorDict. It is a value:
// a copy has its own tree and shares the tensors' bytes. Entries are kept in order of name.
class TensorDict {
 public:
  struct Entry;
  using Value = std::variant<Tensor, TensorDict, NonTensor>;

  TensorDict() = default;
  explicit TensorDict(Shape batch_size);

  const Shape& batch_size() const { return batch_size_; }
  const DimNames& names() const { return names_; }
  // A label, which moves nothing. "" means no device.
  const std::string& device() const { return device_; }
  const std::vector<Entry>& entries() const { return entries_; }

  // Adds or replaces an entry, creating the nodes on the way to it. Its shape must start with its
  // parent's batch size. A nested TensorDict takes its parent's names, and its device if any.
  absl::Status Set(const Key& key, Value value);
  // Sets every leaf of `source`, keeping the other entries.
  absl::Status Update(const TensorDict& source);
  // Also names the same dimensions of the nested TensorDicts.
  absl::Status SetNames(DimNames names);

  // Null if there is no such entry. Valid until the TensorDict changes.
  const Value* Find(const Key& key) const;
  const Tensor* FindTensor(const Key& key) const;
  // For a key that is known to be a tensor; it aborts otherwise.
  const Tensor& At(const Key& key) const;

  // Every entry at any depth, a node before its children.
  void Visit(absl::FunctionRef<void(const Key&, const Value&)> visit) const;
  std::vector<std::pair<Key, Tensor>> Leaves() const;

  // A locked TensorDict refuses Set, Update and SetNames.
  void SetLocked(bool locked);
  bool locked() const { return locked_; }

  // An unlocked TensorDict like this one, with no tensors.
  absl::StatusOr<TensorDict> Empty(const EmptyOptions& options = {}) const;

  // torch.where on every leaf: this where `condition` is true, and `other` elsewhere. `condition`
  // is bool and lines up with each leaf from the left. `other` broadcasts from the right, and
  // dtypes are promoted. Non-tensor data is kept. So is text, unless `other` has text for it.
  absl::StatusOr<TensorDict> Where(const Tensor& condition, Scalar other,
                                   const WhereOptions& options = {}) const;
  absl::StatusOr<TensorDict> Where(const Tensor& condition, const Tensor& other,
                                   const WhereOptions& options = {}) const;
  absl::StatusOr<TensorDict> Where(const Tensor& condition, const TensorDict& other,
                                   const WhereOptions& options = {}) const;

  // The same tree with the first `count` batch dimensions replaced by `leading`, and each tensor
  // by `map`'s result, whose shape must follow suit.
  TensorDict MapLeading(size_t count, const Shape& leading,
                        absl::FunctionRef<Tensor(const Tensor&)> map) const;
  // `count` entries of the first batch dimension from `first`, which must exist.
  TensorDict Rows(int64_t first, int64_t count) const;
  TensorDict Contiguous() const;

  // Bit for bit, apart from the lock.
  bool operator==(const TensorDict& other) const;

 private:
  absl::Status SetFrom(const Key& key, size_t depth, Value value);
  absl::Status Adopt(Value& value) const;
  absl::Status Resize(const Shape& batch_size);
  absl::Status NameLeading(const DimNames& leading);
  void SetDevice(const std::string& device);
  absl::Status CheckUnlocked() const;
  absl::StatusOr<TensorDict> Deliver(TensorDict result, const WhereOptions& options) const;
  void DropTensors();

  Shape batch_size_;
  DimNames names_;
  std::string device_;
  bool locked_ = false;
  std::vector<Entry> entries_;
};

struct TensorDict::Entry {
  std::string name;
  Value value;
  bool operator==(const Entry&) const = default;
};

}  // namespace replayring

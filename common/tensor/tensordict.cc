#include "common/tensor/tensordict.h"

#include <algorithm>
#include <utility>

namespace replayring {
namespace {

template <typename Entries>
auto LowerBound(Entries& entries, const std::string& name) {
  return std::ranges::lower_bound(entries, name, {}, &TensorDict::Entry::name);
}

void VisitUnder(const TensorDict& node, Key& key,
                absl::FunctionRef<void(const Key&, const TensorDict::Value&)> visit) {
  for (const auto& [name, value] : node.entries()) {
    key.push_back(name);
    visit(key, value);
    if (const auto* child = std::get_if<TensorDict>(&value)) VisitUnder(*child, key, visit);
    key.pop_back();
  }
}

// Fits `names` to `rank` dimensions, in the form that DimNames describes.
DimNames Normalized(DimNames names, size_t rank) {
  if (!names.empty()) names.resize(rank);
  if (std::ranges::all_of(names, &std::string::empty)) names.clear();
  return names;
}

}  // namespace

TensorDict::TensorDict(Shape batch_size) : batch_size_(std::move(batch_size)) {}

absl::Status TensorDict::CheckUnlocked() const {
  return locked_ ? Error(Reason::kBadRequest, "the TensorDict is locked") : absl::OkStatus();
}

absl::Status TensorDict::Set(const Key& key, Value value) {
  RR_RETURN_IF_ERROR(CheckKey(key));
  RR_RETURN_IF_ERROR(CheckUnlocked());
  const absl::Status status = SetFrom(key, 0, std::move(value));
  return status.ok() ? status : WithContext(status, "key " + KeyName(key));
}

absl::Status TensorDict::SetFrom(const Key& key, size_t depth, Value value) {
  const auto place = LowerBound(entries_, key[depth]);
  const bool exists = place != entries_.end() && place->name == key[depth];
  if (depth + 1 == key.size()) {
    RR_RETURN_IF_ERROR(Adopt(value));
  } else if (exists) {
    auto* child = std::get_if<TensorDict>(&place->value);
    if (child == nullptr) return Error(Reason::kBadRequest, Quote(key[depth]), " is a leaf");
    return child->SetFrom(key, depth + 1, std::move(value));
  } else {
    RR_ASSIGN_OR_RETURN(TensorDict child, Empty());
    RR_RETURN_IF_ERROR(child.SetFrom(key, depth + 1, std::move(value)));
    value = std::move(child);
  }
  if (exists) {
    place->value = std::move(value);
  } else {
    entries_.insert(place, {key[depth], std::move(value)});
  }
  return absl::OkStatus();
}

absl::Status TensorDict::Adopt(Value& value) const {
  if (std::holds_alternative<NonTensor>(value)) return absl::OkStatus();
  auto* child = std::get_if<TensorDict>(&value);
  const Shape& shape = child != nullptr ? child->batch_size_ : std::get<Tensor>(value).shape();
  if (!StartsWith(shape, batch_size_)) {
    return Error(Reason::kBadRequest, "shape ", ShapeName(shape),
                 " does not start with the batch size ", ShapeName(batch_size_));
  }
  if (child == nullptr) return absl::OkStatus();
  child->SetLocked(false);
  if (!device_.empty()) child->SetDevice(device_);
  return names_.empty() ? absl::OkStatus() : child->NameLeading(names_);
}

absl::Status TensorDict::Update(const TensorDict& source) {
  RR_RETURN_IF_ERROR(CheckUnlocked());
  TensorDict updated = *this;
  absl::Status status;
  source.Visit([&](const Key& key, const Value& value) {
    const auto* node = std::get_if<TensorDict>(&value);
    const Value* present = updated.Find(key);
    if (node == nullptr || present == nullptr || !std::holds_alternative<TensorDict>(*present)) {
      status.Update(updated.Set(key, value));
    }
  });
  if (status.ok()) *this = std::move(updated);
  return status;
}

absl::Status TensorDict::SetNames(DimNames names) {
  RR_RETURN_IF_ERROR(CheckUnlocked());
  // As in Python, a list that has one "no name" for each dimension clears the names.
  if (std::ranges::count(names, "") == std::ssize(batch_size_)) {
    names.assign(batch_size_.size(), "");
  }
  if (names.size() != batch_size_.size()) {
    return Error(Reason::kBadRequest, "there are ", names.size(), " names for the batch size ",
                 ShapeName(batch_size_));
  }
  TensorDict renamed = *this;
  RR_RETURN_IF_ERROR(renamed.NameLeading(names));
  *this = std::move(renamed);
  return absl::OkStatus();
}

absl::Status TensorDict::NameLeading(const DimNames& leading) {
  DimNames names = names_;
  names.resize(batch_size_.size());
  std::ranges::copy(leading, names.begin());
  for (const std::string& name : names) {
    if (!name.empty() && std::ranges::count(names, name) > 1) {
      return Error(Reason::kBadRequest, "the dimension name ", Quote(name), " is used twice");
    }
  }
  for (Entry& entry : entries_) {
    if (auto* child = std::get_if<TensorDict>(&entry.value)) {
      RR_RETURN_IF_ERROR(child->NameLeading(names));
    }
  }
  names_ = Normalized(std::move(names), batch_size_.size());
  return absl::OkStatus();
}

void TensorDict::SetDevice(const std::string& device) {
  device_ = device;
  for (Entry& entry : entries_) {
    if (auto* child = std::get_if<TensorDict>(&entry.value)) child->SetDevice(device);
  }
}

void TensorDict::SetLocked(bool locked) {
  locked_ = locked;
  for (Entry& entry : entries_) {
    if (auto* child = std::get_if<TensorDict>(&entry.value)) child->SetLocked(locked);
  }
}

const TensorDict::Value* TensorDict::Find(const Key& key) const {
  const TensorDict* node = this;
  const Value* value = nullptr;
  for (const std::string& name : key) {
    if (node == nullptr) return nullptr;
    const auto place = LowerBound(node->entries_, name);
    if (place == node->entries_.end() || place->name != name) return nullptr;
    value = &place->value;
    node = std::get_if<TensorDict>(value);
  }
  return value;
}

const Tensor* TensorDict::FindTensor(const Key& key) const {
  return std::get_if<Tensor>(Find(key));
}

const Tensor& TensorDict::At(const Key& key) const {
  const Tensor* tensor = FindTensor(key);
  RR_CHECK(tensor != nullptr);
  return *tensor;
}

void TensorDict::Visit(absl::FunctionRef<void(const Key&, const Value&)> visit) const {
  Key key;
  VisitUnder(*this, key, visit);
}

std::vector<std::pair<Key, Tensor>> TensorDict::Leaves() const {
  std::vector<std::pair<Key, Tensor>> leaves;
  Visit([&](const Key& key, const Value& value) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) leaves.emplace_back(key, *tensor);
  });
  return leaves;
}

void TensorDict::DropTensors() {
  std::erase_if(entries_, [](const Entry& e) { return std::holds_alternative<Tensor>(e.value); });
  for (Entry& entry : entries_) {
    if (auto* child = std::get_if<TensorDict>(&entry.value)) child->DropTensors();
  }
}

// Changes nested batch sizes as EmptyOptions describes, and refuses one that a tensor lacks.
absl::Status TensorDict::Resize(const Shape& batch_size) {
  for (Entry& entry : entries_) {
    auto* child = std::get_if<TensorDict>(&entry.value);
    const auto* tensor = std::get_if<Tensor>(&entry.value);
    // Non-tensor data counts as a node with its parent's batch size.
    const Shape& shape =
        tensor != nullptr ? tensor->shape() : (child != nullptr ? child : this)->batch_size_;
    if (StartsWith(shape, batch_size)) continue;
    if (tensor != nullptr || !StartsWith(batch_size, shape)) {
      return Error(Reason::kBadRequest, "the batch size ", ShapeName(batch_size), " does not fit ",
                   Quote(entry.name), ", which has ", ShapeName(shape));
    }
    if (child != nullptr) RR_RETURN_IF_ERROR(child->Resize(batch_size));
  }
  batch_size_ = batch_size;
  names_ = Normalized(std::move(names_), batch_size_.size());
  return absl::OkStatus();
}

absl::StatusOr<TensorDict> TensorDict::Empty(const EmptyOptions& options) const {
  TensorDict result(batch_size_);
  result.names_ = names_;
  result.device_ = device_;
  if (options.recurse) {
    result.entries_ = entries_;
    result.DropTensors();
    result.SetLocked(false);
  }
  if (options.batch_size) {
    RR_RETURN_IF_ERROR(CheckShape(*options.batch_size));
    RR_RETURN_IF_ERROR(result.Resize(*options.batch_size));
  }
  if (options.device) result.SetDevice(*options.device);
  if (options.names) RR_RETURN_IF_ERROR(result.SetNames(*options.names));
  return result;
}

TensorDict TensorDict::MapLeading(size_t count, const Shape& leading,
                                  absl::FunctionRef<Tensor(const Tensor&)> map) const {
  TensorDict result(ReplaceLeading(batch_size_, count, leading));
  result.device_ = device_;
  result.names_ = names_;
  if (!names_.empty() && count != leading.size()) {
    DimNames names(leading.size());
    names.insert(names.end(), names_.begin() + static_cast<ptrdiff_t>(count), names_.end());
    result.names_ = Normalized(std::move(names), result.batch_size_.size());
  }
  result.entries_.reserve(entries_.size());
  for (const auto& [name, value] : entries_) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) {
      result.entries_.push_back({name, map(*tensor)});
    } else if (const auto* child = std::get_if<TensorDict>(&value)) {
      result.entries_.push_back({name, child->MapLeading(count, leading, map)});
    } else {
      result.entries_.push_back({name, value});
    }
  }
  return result;
}

TensorDict TensorDict::Rows(int64_t first, int64_t count) const {
  RR_CHECK(!batch_size_.empty() && first >= 0 && count >= 0 && first + count <= batch_size_[0]);
  return MapLeading(1, {count}, [&](const Tensor& tensor) { return tensor.Rows(first, count); });
}

TensorDict TensorDict::Contiguous() const {
  return MapLeading(0, {}, [](const Tensor& tensor) { return tensor.Contiguous(); });
}

bool TensorDict::operator==(const TensorDict& other) const {
  return batch_size_ == other.batch_size_ && names_ == other.names_ && device_ == other.device_ &&
         entries_ == other.entries_;
}

}  // namespace replayring

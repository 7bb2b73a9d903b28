#include "client/cpp/encoded_update.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "client/cpp/agreement.h"
#include "client/cpp/ragged_keys.h"
#include "client/cpp/session.h"
#include "common/base/limits.h"
#include "common/wire/codec.h"

namespace replayring::client {
namespace {

absl::StatusOr<Shape> LeadingShape(const Tensor& handles) {
  const Shape& shape = handles.shape();
  if (handles.dtype() == DType::kInt64 && !shape.empty() && shape.back() == 2)
    return Shape(shape.begin(), shape.end() - 1);
  return Error(Reason::kBadRequest, "handles must be int64[..., 2], not ",
               TypeName(handles.dtype(), shape));
}

// Handles that no shard could have given go to shard 0, which finds them stale.
std::map<size_t, std::vector<int64_t>> RowsByShard(const Tensor& handles) {
  const Tensor pairs = handles.Contiguous();
  std::map<size_t, std::vector<int64_t>> rows;
  for (int64_t row = 0; row < pairs.num_elements() / 2; ++row) {
    const size_t shard = static_cast<uint64_t>(pairs.values<int64_t>()[2 * row]) >> kShardShift;
    rows[shard < kMaxShards ? shard : 0].push_back(row);
  }
  if (rows.size() <= 1) return {{rows.empty() ? 0 : rows.begin()->first, {}}};
  return rows;
}

Tensor SelectRows(const Tensor& tensor, const std::vector<int64_t>& rows) {
  if (rows.empty()) return tensor;
  const Shape shape = ReplaceLeading(tensor.shape(), 1, {std::ssize(rows)});
  const int64_t per_row = tensor.num_elements() / tensor.shape()[0];
  if (IsText(tensor.dtype())) {
    const std::vector<Bytes> all = tensor.texts();
    std::vector<Bytes> texts;
    for (const int64_t row : rows)
      texts.insert(texts.end(), all.begin() + row * per_row, all.begin() + (row + 1) * per_row);
    return TextLike(tensor, texts, shape);
  }
  Rope bytes;
  const size_t row_bytes = per_row * ItemSize(tensor.dtype());
  for (size_t first = 0, stop = 1; first < rows.size(); first = stop++) {
    while (stop < rows.size() && rows[stop] == rows[stop - 1] + 1) ++stop;
    bytes.Append(tensor.bytes().Slice(rows[first] * row_bytes, (stop - first) * row_bytes));
  }
  return {tensor.dtype(), shape, std::move(bytes)};
}

// Adds tensors to a request, with the handles' own dimensions as one, and only some rows of that.
struct Encoder {
  absl::Status Add(const std::string& what, const Tensor& tensor, v1::Tensor& message) {
    if (!StartsWith(tensor.shape(), leading)) {
      return Error(Reason::kBadRequest, what, " has the shape ", ShapeName(tensor.shape()),
                   ", which does not start with that of the handles, ", ShapeName(leading));
    }
    const Shape flat = ReplaceLeading(tensor.shape(), leading.size(), {NumElements(leading)});
    EncodeTensor(SelectRows(tensor.Reshape(flat), rows), message, data);
    return CheckBatchBytes("the update", data.size());
  }

  Shape leading;
  std::vector<int64_t> rows;
  Rope data;
};

// Left to the daemons, one shard would refuse it while the others applied their rows.
absl::Status CheckVersions(const std::optional<Tensor>& versions) {
  if (!versions || KindOf(versions->dtype()) != DTypeKind::kFloat) return absl::OkStatus();
  const Tensor numbers = versions->Cast(DType::kFloat64).Contiguous();
  const auto is_nan = [](double number) { return std::isnan(number); };
  if (std::ranges::none_of(numbers.values<double>(), is_nan)) return absl::OkStatus();
  return Error(Reason::kBadRequest, "a version must not be NaN");
}

template <typename Request>
absl::Status AddPatch(const Tensor& handles, const TensorDict& patch, Encoder& encoder,
                      Request& request) {
  RR_RETURN_IF_ERROR(encoder.Add("handles", handles, *request.mutable_handles()));
  for (const auto& [key, values] : patch.Leaves()) {
    v1::Layout::Leaf& leaf = *request.mutable_patch()->add_leaves();
    *leaf.mutable_key() = EncodeKey(key);
    RR_RETURN_IF_ERROR(encoder.Add("key " + KeyName(key), values, *leaf.mutable_tensor()));
  }
  return absl::OkStatus();
}

absl::StatusOr<Rope> EncodePatch(const std::string& table, const Tensor& handles,
                                 const TensorDict& patch, const UpdateOptions& options,
                                 Encoder encoder) {
  v1::UpdateRequest request;
  request.set_table(table);
  RR_RETURN_IF_ERROR(AddPatch(handles, patch, encoder, request));
  if (options.mask)
    RR_RETURN_IF_ERROR(encoder.Add("the mask", *options.mask, *request.mutable_mask()));
  if (options.versions) {
    RR_RETURN_IF_ERROR(encoder.Add("versions", *options.versions, *request.mutable_versions()));
  }
  *request.mutable_version_key() = EncodeKey(options.version_key);
  request.set_require_newer(options.require_newer);
  return Seal(request, encoder.data);
}

}  // namespace

absl::StatusOr<Rope> EncodeAckPatch(const Batch& batch, const TensorDict& patch,
                                    v1::AcknowledgeRequest& request) {
  Encoder encoder{.leading = batch.data.batch_size()};
  if (!patch.Leaves().empty())
    RR_RETURN_IF_ERROR(AddPatch(batch.Handles(), patch, encoder, request));
  return std::move(encoder.data);
}

absl::StatusOr<EncodedUpdate> EncodedUpdate::OfPatch(const std::string& table,
                                                     const Tensor& handles, const TensorDict& patch,
                                                     const UpdateOptions& options) {
  RR_ASSIGN_OR_RETURN(const Shape leading, LeadingShape(handles));
  RR_RETURN_IF_ERROR(CheckVersions(options.versions));
  EncodedUpdate update(table, NumElements(leading));
  for (const auto& [shard, rows] : RowsByShard(handles)) {
    RR_ASSIGN_OR_RETURN(Rope message, EncodePatch(table, handles, patch, options, {leading, rows}));
    update.shares_[shard] = {std::move(message), rows};
  }
  return update;
}

absl::StatusOr<EncodedUpdate> EncodedUpdate::OfPriorities(const std::string& table,
                                                          const std::string& view,
                                                          const Tensor& handles,
                                                          const Tensor& priorities) {
  Encoder encoder;
  RR_ASSIGN_OR_RETURN(encoder.leading, LeadingShape(handles));
  if (KindOf(priorities.dtype()) > DTypeKind::kFloat) {
    return Error(Reason::kBadRequest, "priorities must be real numbers, not ",
                 DTypeName(priorities.dtype()));
  }
  v1::UpdatePrioritiesRequest request;
  request.set_table(table);
  request.set_view(view);
  RR_RETURN_IF_ERROR(encoder.Add("handles", handles, *request.mutable_handles()));
  RR_RETURN_IF_ERROR(
      encoder.Add("priorities", priorities.Cast(DType::kFloat64), *request.mutable_priorities()));
  EncodedUpdate update(table, NumElements(encoder.leading));
  update.shares_[0].message = Seal(request, encoder.data);
  update.view_ = view;
  update.of_priorities_ = true;
  return update;
}

size_t EncodedUpdate::size() const {
  size_t bytes = 0;
  for (const auto& [shard, share] : shares_) bytes += share.message.size();
  return bytes;
}

void EncodedUpdate::OwnBytes() {
  for (auto& [shard, share] : shares_) share.message = share.message.Owned();
}

const EncodedUpdate::Share* EncodedUpdate::ShareOf(size_t shard) const {
  const auto found = shares_.find(of_priorities_ ? 0 : shard);
  return found == shares_.end() ? nullptr : &found->second;
}

absl::StatusOr<Outcomes> EncodedUpdate::Send(Session& session, Timeout timeout,
                                             std::vector<size_t>* away) const {
  Shards& shards = session.shards();
  const absl::Time deadline = session.DeadlineOf(timeout);
  if (shares_.rbegin()->first >= shards.size())
    RR_RETURN_IF_ERROR(shards.Refresh(deadline).status());
  const auto message_for = [&](size_t shard) {
    return ShareOf(shard) == nullptr ? std::nullopt : std::optional(ShareOf(shard)->message);
  };
  RR_ASSIGN_OR_RETURN(const Replies replies,
                      shards.AskEach(of_priorities_ ? "UpdatePriorities" : "Update", message_for,
                                     Need::kNone, {deadline}));
  if (!replies.CheckAny().ok()) {
    // An error if the view is gone. If other shards have it, these have only lost their data.
    RR_RETURN_IF_ERROR(DescribeView(shards, table_, view_, deadline).status());
  }

  if (away != nullptr) *away = replies.away;
  Outcomes outcomes(handles_, Outcome::kStaleOrMasked);
  const std::shared_ptr<Gatherer> gatherer = session.FindGatherer(table_, view_);
  for (const auto& [shard, reply] : replies.found) {
    // This also reads an UpdateResponse, which has only the first of these fields.
    v1::UpdatePrioritiesResponse response;
    RR_RETURN_IF_ERROR(ParseReply(reply, response).status());
    const std::vector<int64_t>& rows = ShareOf(shard)->rows;
    const std::string& codes = response.outcomes();
    if (codes.size() != (rows.empty() ? handles_ : rows.size()))
      return MalformedReply("it does not answer for each handle");
    for (size_t i = 0; i < codes.size(); ++i) {
      if (codes[i] != 0) outcomes[rows.empty() ? i : rows[i]] = static_cast<Outcome>(codes[i]);
    }
    if (gatherer != nullptr && response.has_offer()) gatherer->Note(shard, response.offer());
  }
  return outcomes;
}

}  // namespace replayring::client

#include "client/cpp/table.h"

#include <algorithm>
#include <utility>

#include "client/cpp/session.h"
#include "tensor/codec.h"
#include "tensor/limits.h"

namespace replayring::client {
namespace {

// The handles' own dimensions, which a request has as one.
class HandleShape {
 public:
  static absl::StatusOr<HandleShape> Of(const Tensor& handles) {
    const Shape& shape = handles.shape();
    if (handles.dtype() != DType::kInt64 || shape.empty() || shape.back() != 2) {
      return Error(Reason::kBadRequest, "handles must be int64[..., 2], not ",
                   TypeName(handles.dtype(), shape));
    }
    return HandleShape(Shape(shape.begin(), shape.end() - 1));
  }

  absl::Status Encode(const std::string& what, const Tensor& tensor, v1::Tensor& message,
                      Rope& data) const {
    if (!StartsWith(tensor.shape(), shape_)) {
      return Error(Reason::kBadRequest, what, " has the shape ", ShapeName(tensor.shape()),
                   ", which does not start with that of the handles, ", ShapeName(shape_));
    }
    const Shape flat = ReplaceLeading(tensor.shape(), shape_.size(), {NumElements(shape_)});
    EncodeTensor(tensor.Reshape(flat), message, data);
    return absl::OkStatus();
  }

 private:
  explicit HandleShape(Shape shape) : shape_(std::move(shape)) {}
  Shape shape_;
};

absl::StatusOr<Rope> EncodeUpdate(v1::UpdateRequest request, const Tensor& handles,
                                  const TensorDict& patch, const UpdateOptions& options) {
  RR_ASSIGN_OR_RETURN(const HandleShape shape, HandleShape::Of(handles));
  Rope data;
  RR_RETURN_IF_ERROR(shape.Encode("handles", handles, *request.mutable_handles(), data));
  for (const auto& [key, values] : patch.Leaves()) {
    v1::Layout::Leaf& leaf = *request.mutable_patch()->add_leaves();
    *leaf.mutable_key() = EncodeKey(key);
    RR_RETURN_IF_ERROR(shape.Encode("key " + KeyName(key), values, *leaf.mutable_tensor(), data));
  }
  if (options.mask) {
    RR_RETURN_IF_ERROR(shape.Encode("the mask", *options.mask, *request.mutable_mask(), data));
  }
  if (options.versions) {
    RR_RETURN_IF_ERROR(
        shape.Encode("versions", *options.versions, *request.mutable_versions(), data));
  }
  *request.mutable_version_key() = EncodeKey(options.version_key);
  request.set_require_newer(options.require_newer);
  RR_RETURN_IF_ERROR(CheckBatchBytes("the update", data.size()));
  return Seal(request, data);
}

absl::StatusOr<Rope> EncodePriorities(v1::UpdatePrioritiesRequest request, const Tensor& handles,
                                      const Tensor& priorities) {
  RR_ASSIGN_OR_RETURN(const HandleShape shape, HandleShape::Of(handles));
  if (KindOf(priorities.dtype()) > DTypeKind::kFloat) {
    return Error(Reason::kBadRequest, "priorities must be real numbers, not ",
                 DTypeName(priorities.dtype()));
  }
  Rope data;
  RR_RETURN_IF_ERROR(shape.Encode("handles", handles, *request.mutable_handles(), data));
  RR_RETURN_IF_ERROR(shape.Encode("priorities", priorities.Cast(DType::kFloat64),
                                  *request.mutable_priorities(), data));
  return Seal(request, data);
}

absl::StatusOr<Outcomes> CallUpdate(Session& session, const char* method, const Rope& request,
                                    Timeout timeout) {
  // UpdatePrioritiesResponse has the same field.
  v1::UpdateResponse response;
  RR_RETURN_IF_ERROR(
      session.connection.Call(method, request, response, {session.DeadlineOf(timeout)}).status());
  Outcomes outcomes;
  outcomes.reserve(response.outcomes().size());
  for (const char code : response.outcomes()) outcomes.push_back(static_cast<Outcome>(code));
  return outcomes;
}

}  // namespace

Table::Table(std::shared_ptr<Session> session, v1::TableInfo info)
    : session_(std::move(session)), info_(std::make_shared<v1::TableInfo>(std::move(info))) {}

template <typename Request>
Request Table::NewRequest() const {
  Request request;
  request.set_table(name());
  return request;
}

absl::StatusOr<Writer> Table::OpenWriter(const std::string& stream,
                                         const WriterOptions& options) const {
  Writer writer(session_, name());
  RR_RETURN_IF_ERROR(writer.Open({stream}, options));
  return writer;
}

absl::StatusOr<VectorWriter> Table::OpenVectorWriter(const std::vector<std::string>& streams,
                                                     const WriterOptions& options) const {
  VectorWriter writer(session_, name());
  RR_RETURN_IF_ERROR(writer.Open(streams, options));
  return writer;
}

Prefetcher::Fetch Table::Sampler(int64_t slices, const SampleOptions& options) const {
  auto request = NewRequest<v1::SampleRequest>();
  request.set_slices(slices);
  request.set_fresh(options.fresh);
  for (const Key& key : options.keys) *request.add_keys() = EncodeKey(key);
  if (const auto& pad = options.pad_value;
      pad && pad->kind() <= DTypeKind::kInteger && pad->Fits(DType::kInt64)) {
    request.set_pad_int(static_cast<int64_t>(pad->real()));
  } else if (pad) {
    request.set_pad_float(static_cast<double>(pad->real()));
  }
  if (options.beta) request.set_priority_beta(*options.beta);

  return [session = session_, message = Seal(request), contiguous = options.contiguous](
             absl::Time deadline, Canceller* canceller) -> absl::StatusOr<Batch> {
    v1::SampleResponse response;
    const CallOptions call{deadline, v1::SampleRequest::kTimeoutSecondsFieldNumber, canceller};
    RR_ASSIGN_OR_RETURN(const Rope data,
                        session->connection.Call("Sample", message, response, call));
    return Batch::Decode(response, contiguous ? session->buffers.Join(data) : data);
  };
}

absl::StatusOr<Batch> Table::Sample(int64_t slices, const SampleOptions& options) const {
  return Sampler(slices, options)(session_->DeadlineOf(options.timeout), nullptr);
}

std::unique_ptr<Prefetcher> Table::Batches(int64_t slices, size_t prefetch,
                                           const SampleOptions& options) const {
  return std::make_unique<Prefetcher>(Sampler(slices, options), prefetch,
                                      options.timeout.value_or(session_->timeout));
}

absl::StatusOr<bool> Table::CanSample(int64_t slices, bool fresh) const {
  auto request = NewRequest<v1::CanSampleRequest>();
  request.set_slices(slices);
  request.set_fresh(fresh);
  RR_ASSIGN_OR_RETURN(const auto response,
                      session_->Call<v1::CanSampleResponse>("CanSample", request));
  return response.can_sample();
}

absl::StatusOr<TensorDict> Table::Read(const std::string& stream,
                                       const ReadOptions& options) const {
  auto request = NewRequest<v1::ReadRequest>();
  request.set_stream(stream);
  if (options.start) request.set_start(*options.start);
  if (options.stop) request.set_stop(*options.stop);
  for (const Key& key : options.keys) *request.add_keys() = EncodeKey(key);
  v1::ReadResponse response;
  RR_ASSIGN_OR_RETURN(const Rope data, session_->connection.Call("Read", Seal(request), response,
                                                                 {session_->DeadlineOf({})}));
  return DecodeTensorDict(response.records(), session_->buffers.Join(data));
}

absl::StatusOr<Outcomes> Table::SendUpdate(const char* method, const absl::StatusOr<Rope>& request,
                                           Timeout timeout) const {
  RR_RETURN_IF_ERROR(request.status());
  RR_RETURN_IF_ERROR(FlushUpdates(timeout));
  return CallUpdate(*session_, method, *request, timeout);
}

absl::StatusOr<Table::FutureOutcomes> Table::QueueUpdate(const char* method,
                                                         const absl::StatusOr<Rope>& request,
                                                         Timeout timeout) const {
  RR_RETURN_IF_ERROR(request.status());
  // Tensors never change, so only borrowed bytes need a copy.
  Rope owned;
  for (const Bytes& piece : request->pieces()) {
    owned.Append(piece.owner != nullptr ? piece : Rope(piece).Copy());
  }
  // The queue is part of the session, and is emptied before the session goes.
  auto send = [session = session_.get(), method, owned, timeout] {
    return CallUpdate(*session, method, owned, timeout);
  };
  return session_->updates.Submit(std::move(send), owned.size(), session_->DeadlineOf(timeout));
}

absl::StatusOr<Outcomes> Table::Update(const Tensor& handles, const TensorDict& patch,
                                       const UpdateOptions& options) const {
  return SendUpdate("Update",
                    EncodeUpdate(NewRequest<v1::UpdateRequest>(), handles, patch, options),
                    options.timeout);
}

absl::StatusOr<Table::FutureOutcomes> Table::UpdateAsync(const Tensor& handles,
                                                         const TensorDict& patch,
                                                         const UpdateOptions& options) const {
  return QueueUpdate("Update",
                     EncodeUpdate(NewRequest<v1::UpdateRequest>(), handles, patch, options),
                     options.timeout);
}

absl::StatusOr<Outcomes> Table::UpdatePriorities(const Tensor& handles, const Tensor& priorities,
                                                 Timeout timeout) const {
  return SendUpdate(
      "UpdatePriorities",
      EncodePriorities(NewRequest<v1::UpdatePrioritiesRequest>(), handles, priorities), timeout);
}

absl::StatusOr<Table::FutureOutcomes> Table::UpdatePrioritiesAsync(const Tensor& handles,
                                                                   const Tensor& priorities,
                                                                   Timeout timeout) const {
  return QueueUpdate(
      "UpdatePriorities",
      EncodePriorities(NewRequest<v1::UpdatePrioritiesRequest>(), handles, priorities), timeout);
}

absl::Status Table::FlushUpdates(Timeout timeout) const {
  return session_->updates.Flush(session_->DeadlineOf(timeout));
}

absl::StatusOr<v1::TableStats> Table::Stats() const {
  RR_ASSIGN_OR_RETURN(const auto response,
                      session_->Call<v1::StatsResponse>("Stats", NewRequest<v1::StatsRequest>()));
  return response.tables(0);
}

absl::StatusOr<std::vector<v1::StreamInfo>> Table::Streams() const {
  auto request = NewRequest<v1::DescribeTableRequest>();
  request.set_list_streams(true);
  RR_ASSIGN_OR_RETURN(const auto response,
                      session_->Call<v1::DescribeTableResponse>("DescribeTable", request));
  return std::vector(response.streams().begin(), response.streams().end());
}

absl::Status Table::EndStreams() const {
  return session_->Call<v1::EndStreamsResponse>("EndStreams", NewRequest<v1::EndStreamsRequest>())
      .status();
}

absl::Status Table::Clear() const {
  return session_->Call<v1::ClearTableResponse>("ClearTable", NewRequest<v1::ClearTableRequest>())
      .status();
}

absl::Status Table::DropStream(const std::string& stream) const {
  auto request = NewRequest<v1::DropStreamRequest>();
  request.set_stream(stream);
  return session_->Call<v1::DropStreamResponse>("DropStream", request).status();
}

}  // namespace replayring::client

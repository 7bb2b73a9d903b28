// Runs TensorDict::Empty and Where for test_tensordict.py.
//
// Every argument travels as one TensorDict in a PublishRequest, whose name is the operation. Each
// message on standard input and output has its size before it, in 8 bytes.

#include <iostream>
#include <optional>
#include <string>

#include "common/wire/codec.h"
#include "common/wire/envelope.h"
#include "replayring/v1/service.pb.h"

namespace replayring {
namespace {

Scalar ScalarOf(const Tensor& tensor) {
  return Scalar::Load(tensor.dtype(), tensor.bytes().Flatten().data);
}

std::string TextOf(const Tensor& tensor) { return std::string(tensor.texts()[0].view()); }

absl::StatusOr<TensorDict> Empty(const TensorDict& source, const TensorDict& arguments) {
  EmptyOptions options{.recurse = arguments.Find({"recurse"}) != nullptr};
  if (const Tensor* sizes = arguments.FindTensor({"batch_size"})) {
    const Tensor flat = sizes->Contiguous();
    options.batch_size.emplace(flat.values<int64_t>().begin(), flat.values<int64_t>().end());
  }
  if (const Tensor* device = arguments.FindTensor({"device"})) options.device = TextOf(*device);
  if (const Tensor* names = arguments.FindTensor({"names"})) {
    DimNames& list = options.names.emplace();
    for (const Bytes& name : names->texts()) list.emplace_back(name.view());
  }
  return source.Empty(options);
}

absl::StatusOr<TensorDict> Where(const TensorDict& source, const TensorDict& arguments) {
  WhereOptions options{.update_batch_size = arguments.Find({"update_batch_size"}) != nullptr};
  TensorDict out;
  if (const auto* given = std::get_if<TensorDict>(arguments.Find({"out"}))) {
    out = *given;
    options.out = &out;
  }
  if (const Tensor* pad = arguments.FindTensor({"pad"})) options.pad = ScalarOf(*pad);
  const Tensor& condition = arguments.At({"condition"});
  if (const Tensor* number = arguments.FindTensor({"number"})) {
    return source.Where(condition, ScalarOf(*number), options);
  }
  if (const Tensor* other = arguments.FindTensor({"other"})) {
    return source.Where(condition, *other, options);
  }
  return source.Where(condition, std::get<TensorDict>(*arguments.Find({"other"})), options);
}

absl::StatusOr<Rope> Answer(std::string message) {
  v1::PublishRequest request;
  RR_ASSIGN_OR_RETURN(const Rope data, Unseal(Bytes::Own(std::move(message)), request));
  RR_ASSIGN_OR_RETURN(const TensorDict arguments, DecodeTensorDict(request.parameters(), data));
  TensorDict source = std::get<TensorDict>(*arguments.Find({"source"}));
  source.SetLocked(true);
  RR_ASSIGN_OR_RETURN(const TensorDict result,
                      (request.name() == "empty" ? Empty : Where)(source, arguments));
  v1::FetchResponse response;
  Rope bytes;
  EncodeTensorDict(result, *response.mutable_parameters(), bytes);
  return Seal(response, bytes);
}

}  // namespace
}  // namespace replayring

// A reply starts with "+", or is "-" and an error message.
int main() {  // NOLINT(bugprone-exception-escape): the test sees a crash.
  for (int64_t size = 0; std::cin.read(reinterpret_cast<char*>(&size), sizeof(size));) {
    std::string message(size, 0);
    std::cin.read(message.data(), size);
    const auto answer = replayring::Answer(std::move(message));
    const std::string reply = answer.ok() ? absl::StrCat("+", answer->Flatten().view())
                                          : absl::StrCat("-", answer.status().message());
    size = std::ssize(reply);
    std::cout.write(reinterpret_cast<const char*>(&size), sizeof(size)) << reply << std::flush;
  }
}

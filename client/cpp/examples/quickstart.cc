// Writes six steps and samples them as two slices. Usage: replayring_quickstart ADDRESS

#include <replayring/client.h>

#include <array>
#include <iostream>

namespace {

using replayring::DType;
using replayring::Tensor;
using replayring::TensorDict;

absl::Status Run(const char* address) {
  const replayring::client::Client client(address);
  replayring::v1::TableOptions options;
  options.set_stream_capacity(1000);
  options.set_slice_len(3);
  RR_ASSIGN_OR_RETURN(const auto table, client.CreateTable("quickstart", options));

  RR_ASSIGN_OR_RETURN(auto writer, table.OpenWriter("simulator-0"));
  for (int step = 0; step < 6; ++step) {
    const std::array<float, 2> position = {static_cast<float>(step), 0.5F};
    TensorDict record;
    RR_RETURN_IF_ERROR(record.Set({"position"}, Tensor::Borrow<float>(position, {2})));
    RR_RETURN_IF_ERROR(record.Set({"next", "done"}, Tensor::Full(DType::kBool, {1}, step == 5)));
    RR_RETURN_IF_ERROR(writer.Append(record));
  }
  RR_RETURN_IF_ERROR(writer.Close());

  RR_ASSIGN_OR_RETURN(const auto batch, table.Sample(2));
  for (const float value : batch.data.At({"position"}).values<float>()) std::cout << value << ' ';
  std::cout << '\n';
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status = Run(argc > 1 ? argv[1] : "127.0.0.1:50151");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

// The C++ side of test_languages.py, which describes what it writes and prints.

#include <replayring/client.h>

#include <iostream>

#include "absl/strings/escaping.h"

namespace replayring {
namespace {

constexpr int64_t kLarge = 5 << 20;

Tensor Pattern(DType dtype, const Shape& shape, int salt) {
  if (IsText(dtype))
    return Tensor::OfText({absl::StrCat(salt), "\"x\"", "[]", "null", "1.5", "{}"}, shape, dtype);
  std::string bytes(NumElements(shape) * ItemSize(dtype), 0);
  for (size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = static_cast<char>((i * 37 + salt) % (dtype == DType::kBool ? 2 : 251));
  return {dtype, shape, Bytes::Own(std::move(bytes))};
}

absl::Status Write(const client::Table& table, const std::string& stream, int salt) {
  TensorDict records({2});
  RR_RETURN_IF_ERROR(records.Set({"large"}, Pattern(DType::kUint8, {2, kLarge}, salt)));
  for (int number = v1::DType_MIN + 1; number <= v1::DType_MAX; ++number) {
    const auto dtype = static_cast<DType>(number);
    RR_RETURN_IF_ERROR(
        records.Set({"of", std::string(DTypeName(dtype))}, Pattern(dtype, {2, 3}, salt)));
  }
  RR_ASSIGN_OR_RETURN(client::Writer writer, table.OpenWriter(stream));
  RR_RETURN_IF_ERROR(writer.Extend(records));
  return writer.Close();
}

absl::Status Print(const client::Table& table, int64_t slices) {
  RR_ASSIGN_OR_RETURN(const client::Batch batch, table.Sample(slices, {.fresh = false}));
  for (const client::Batch::Slice& slice : batch.slices) std::cout << slice.stream << ' ';
  for (const auto& [key, leaf] : batch.data.Leaves()) {
    std::cout << '\n' << key.back() << ' ' << absl::Base64Escape(leaf.bytes().Flatten().view());
  }
  return absl::OkStatus();
}

absl::Status Prefetch(const client::Table& table, int count) {
  for (const auto batches = table.Batches(1, 8); count > 0; --count) {
    RR_ASSIGN_OR_RETURN(const client::Batch batch, batches->Next());
    std::cout << batch.slices[0].start << '\n';
  }
  return absl::OkStatus();
}

absl::Status Main(const std::vector<std::string>& words) {
  client::ClientOptions options{.token = words.at(1)};
  if (!words.at(2).empty()) options.tls = {{.ca = words[2]}};
  const client::Client client(words[0], options);
  RR_ASSIGN_OR_RETURN(const client::Table table, client.GetTable("t"));
  if (words.at(3) == "write") return Write(table, words.at(4), std::stoi(words.at(5)));
  if (words[3] == "prefetch") return Prefetch(table, std::stoi(words.at(4)));
  return Print(table, std::stoi(words.at(4)));
}

}  // namespace
}  // namespace replayring

int main(int argc, char** argv) {
  const absl::Status status = replayring::Main({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}

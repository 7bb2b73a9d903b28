#include "common/wire/codec.h"

#include <random>

#include "common/wire/envelope.h"
#include "replayring/v1/service.pb.h"
#include "tests/support/checks.h"

namespace replayring {
namespace {

// Every dtype, filled with random bits, so that NaNs with payloads are among them.
TensorDict EveryDType() {
  std::mt19937 random(1);
  TensorDict all = Ok(TensorDict({3}).Empty({.device = "cuda:1", .names = DimNames{"time"}}));
  for (int number = 1; number < static_cast<int>(DType::kString); ++number) {
    const auto dtype = static_cast<DType>(number);
    std::string bytes(ItemSize(dtype) * 3 * 100, 0);
    for (char& byte : bytes) byte = static_cast<char>(random());
    Ok(all.Set({"numbers", std::string(DTypeName(dtype))},
               Tensor(dtype, {3, 100}, Bytes::Own(bytes))));
  }
  Ok(all.Set({"text"}, Tensor::OfText({"a", "", "ü"}, {3})));
  Ok(all.Set({"no elements"}, Tensor(DType::kFloat32, {3, 0}, {})));
  Ok(all.Set({"no entries"}, TensorDict({3, 5})));
  Ok(all.Set({"note"}, NonTensor{R"({"a":1})"}));
  return all;
}

std::string Serialize(const TensorDict& tensordict) {
  v1::FetchResponse header;
  Rope data;
  EncodeTensorDict(tensordict, *header.mutable_parameters(), data);
  return std::string(Seal(header, data).Flatten().view());
}

absl::StatusOr<TensorDict> Parse(const std::string& message) {
  v1::FetchResponse header;
  RR_ASSIGN_OR_RETURN(const Rope data, Unseal(Bytes::Own(message), header));
  return DecodeTensorDict(header.parameters(), data);
}

TEST(Codec, KeepsEveryBit) { EXPECT_EQ(Ok(Parse(Serialize(EveryDType()))), EveryDType()); }

TEST(Codec, IsPlainProtobufWithAlignedTensors) {
  const std::string message = Serialize(EveryDType());
  v1::FetchResponse stock;
  ASSERT_TRUE(stock.ParseFromString(message));
  EXPECT_EQ((message.size() - stock.data().size()) % kDataAlignment, 0);
  for (const auto& leaf : stock.parameters().leaves()) {
    EXPECT_EQ(leaf.tensor().offset() % kDataAlignment, 0);
  }
  EXPECT_EQ(Ok(Parse(stock.SerializeAsString())), EveryDType());
}

TEST(Codec, RefusesLeavesThatShareTheirBytes) {
  v1::Layout layout;
  Rope data;
  EncodeTensorDict(EveryDType(), layout, data);
  for (const char* name : {"again", "and again"}) {
    v1::Layout::Leaf& copy = *layout.add_leaves() = layout.leaves(3);
    *copy.mutable_key() = EncodeKey({name});
  }
  EXPECT_TRUE(Fails(DecodeTensorDict(layout, data), Reason::kBadRequest, "overlap"));
}

TEST(Codec, GivesAReasonForEveryDamagedMessageThatItRefuses) {
  constexpr size_t kHeaderBytes = 700;
  const std::string whole = Serialize(EveryDType());
  std::mt19937 random(2);
  int refused = 0;
  for (int64_t round = 0; round < Rounds(2000, 500'000); ++round) {
    std::string message = round % 10 == 0 ? whole.substr(0, kHeaderBytes + random() % 999) : whole;
    message[random() % kHeaderBytes] = static_cast<char>(random() % 128);
    const absl::Status status = Parse(message).status();
    refused += status.ok() ? 0 : 1;
    ASSERT_TRUE(status.ok() || ReasonOf(status).has_value()) << status;
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace replayring

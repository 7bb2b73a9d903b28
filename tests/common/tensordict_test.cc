// tests/parity checks Empty and Where against Python's tensordict. These cover what it cannot.

#include "common/tensor/tensordict.h"

#include "tests/support/checks.h"

namespace replayring {
namespace {

using testing::ElementsAre;

TensorDict Example() {
  TensorDict example({2});
  Ok(example.Set({"a"}, Tensor::Of<int32_t>({1, 2})));
  Ok(example.Set({"b", "c"}, Tensor::Full(DType::kFloat32, {2, 3}, 1.5)));
  Ok(example.Set({"b", "text"}, Tensor::OfText({"x", "yz"}, {2})));
  Ok(example.Set({"note"}, NonTensor{"[1]"}));
  return example;
}

TEST(Rope, SlicesAcrossPiecesWithoutCopying) {
  const Bytes first = Bytes::Own("abc");
  Rope rope = first;
  rope.Append(Bytes::Own("defg"));
  const Rope slice = rope.Slice(1, 4);
  EXPECT_EQ(slice.Flatten().view(), "bcde");
  EXPECT_EQ(slice.pieces()[0].data, first.data + 1);
  EXPECT_EQ(rope.Slice(7, 0).size(), 0);
}

TEST(Tensor, RowsOfTextKeepTheirOwnValues) {
  const Tensor texts = Tensor::OfText({"a", "", "ccc", "dd", "e", "ff"}, {3, 2});
  EXPECT_THAT(Texts(texts.Rows(1, 2)), ElementsAre("ccc", "dd", "e", "ff"));
}

TEST(Tensor, RefusesBytesThatDoNotMatchItsShape) {
  EXPECT_TRUE(Fails(Tensor::Create(DType::kInt32, {2}, Bytes::Own("123456789")),
                    Reason::kBadRequest, "needs 8 bytes"));
  EXPECT_TRUE(Fails(Tensor::Create(DType::kInt8, {-1}, {}), Reason::kBadRequest, "negative"));
  EXPECT_TRUE(Fails(Tensor::Create(DType::kInt8, {0, 1LL << 40, 1LL << 40}, {}), Reason::kTooLarge,
                    "too many elements"));
  EXPECT_TRUE(Fails(Tensor::Create(DType::kString, {1}, Bytes::Own("\xff\xff\xff\xffx")),
                    Reason::kBadRequest, "need"));
}

TEST(TensorDict, RefusesAnEntryThatDoesNotFit) {
  TensorDict example = Example();
  EXPECT_TRUE(
      Fails(example.Set({"d"}, Tensor::Of<int32_t>({1})), Reason::kBadRequest, "batch size"));
  EXPECT_TRUE(
      Fails(example.Set({"a", "x"}, Tensor::Of<int32_t>({1, 2})), Reason::kBadRequest, "leaf"));
  EXPECT_EQ(example, Example());
}

TEST(TensorDict, EmptyOfALockedSourceIsUnlockedAllTheWayDown) {
  TensorDict example = Example();
  example.SetLocked(true);
  EXPECT_TRUE(Fails(example.Set({"d"}, example.At({"a"})), Reason::kBadRequest, "locked"));
  TensorDict empty = Ok(example.Empty({.recurse = true}));
  EXPECT_TRUE(empty.Leaves().empty());
  EXPECT_EQ(std::get<NonTensor>(*empty.Find({"note"})).json, "[1]");
  EXPECT_FALSE(std::get<TensorDict>(*empty.Find({"b"})).locked());
  Ok(empty.Set({"b", "d"}, example.At({"a"})));
}

TEST(TensorDict, WhereChoosesTextOnlyFromText) {
  const Tensor mask = Tensor::Of<bool>({false, true});
  EXPECT_THAT(Texts(Ok(Example().Where(mask, 0)).At({"b", "text"})), ElementsAre("x", "yz"));
  TensorDict other = Example();
  Ok(other.Set({"b", "text"}, Tensor::OfText({"other", "unused"}, {2})));
  EXPECT_THAT(Texts(Ok(Example().Where(mask, other)).At({"b", "text"})),
              ElementsAre("other", "yz"));
}

TEST(TensorDict, WhereMayWriteIntoItsSource) {
  TensorDict example = Example();
  Ok(example.Where(Tensor::Of<bool>({true, false}), 7, {.out = &example}));
  EXPECT_THAT(Values<int32_t>(example.At({"a"})), ElementsAre(1, 7));
}

TEST(TensorDict, AFailedWhereLeavesOutAlone) {
  TensorDict out = Example();
  EXPECT_TRUE(Fails(Example().Where(Tensor::Of<bool>({true, false, true}), 7, {.out = &out}),
                    Reason::kBadRequest, "mask of shape [3]"));
  EXPECT_EQ(out, Example());
}

}  // namespace
}  // namespace replayring

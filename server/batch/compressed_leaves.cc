#include "server/batch/compressed_leaves.h"

#include "common/wire/codec.h"

namespace replayring {

v1::Layout::Compressed DescribeCompressed(const Field& field, v1::Codec codec) {
  v1::Layout::Compressed compressed;
  compressed.set_codec(codec);
  compressed.set_dtype(static_cast<v1::DType>(field.dtype));
  compressed.mutable_shape()->Add(field.shape.begin(), field.shape.end());
  return compressed;
}

void NoteCompressed(const CompressedLeaves& compressed, v1::Layout& layout) {
  if (compressed.empty()) return;
  for (v1::Layout::Leaf& leaf : *layout.mutable_leaves()) {
    const auto found = compressed.find(DecodeKey(leaf.key()));
    if (found != compressed.end()) *leaf.mutable_compressed() = found->second;
  }
}

}  // namespace replayring

"""The protobuf fields that the client reads and writes by hand, to avoid copying tensors."""

# Field numbers, in the messages that carry tensors.
LAYOUT_FIELD, SHARED_SIZE_FIELD, PADDING_FIELD, DATA_FIELD = 1, 4, 14, 15
# Protobuf's wire types.
VARINT, FIXED64, LENGTH_DELIMITED = 0, 1, 2

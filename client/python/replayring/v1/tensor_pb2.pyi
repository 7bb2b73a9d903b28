from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

CODEC_LZ4: Codec
CODEC_UNSPECIFIED: Codec
CODEC_ZSTD: Codec
DESCRIPTOR: _descriptor.FileDescriptor
D_TYPE_BFLOAT16: DType
D_TYPE_BOOL: DType
D_TYPE_BYTES: DType
D_TYPE_COMPLEX128: DType
D_TYPE_COMPLEX64: DType
D_TYPE_FLOAT16: DType
D_TYPE_FLOAT32: DType
D_TYPE_FLOAT64: DType
D_TYPE_INT16: DType
D_TYPE_INT32: DType
D_TYPE_INT64: DType
D_TYPE_INT8: DType
D_TYPE_JSON: DType
D_TYPE_STRING: DType
D_TYPE_UINT16: DType
D_TYPE_UINT32: DType
D_TYPE_UINT64: DType
D_TYPE_UINT8: DType
D_TYPE_UNSPECIFIED: DType

class Key(_message.Message):
    __slots__ = ["path"]
    PATH_FIELD_NUMBER: _ClassVar[int]
    path: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, path: _Optional[_Iterable[str]] = ...) -> None: ...

class Layout(_message.Message):
    __slots__ = ["leaves", "nodes", "non_tensors"]
    class Compressed(_message.Message):
        __slots__ = ["codec", "dtype", "shape"]
        CODEC_FIELD_NUMBER: _ClassVar[int]
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        codec: Codec
        dtype: DType
        shape: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, codec: _Optional[_Union[Codec, str]] = ..., dtype: _Optional[_Union[DType, str]] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...
    class Leaf(_message.Message):
        __slots__ = ["compressed", "key", "tensor"]
        COMPRESSED_FIELD_NUMBER: _ClassVar[int]
        KEY_FIELD_NUMBER: _ClassVar[int]
        TENSOR_FIELD_NUMBER: _ClassVar[int]
        compressed: Layout.Compressed
        key: Key
        tensor: Tensor
        def __init__(self, key: _Optional[_Union[Key, _Mapping]] = ..., tensor: _Optional[_Union[Tensor, _Mapping]] = ..., compressed: _Optional[_Union[Layout.Compressed, _Mapping]] = ...) -> None: ...
    class Node(_message.Message):
        __slots__ = ["batch_size", "device", "key", "names"]
        BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
        DEVICE_FIELD_NUMBER: _ClassVar[int]
        KEY_FIELD_NUMBER: _ClassVar[int]
        NAMES_FIELD_NUMBER: _ClassVar[int]
        batch_size: _containers.RepeatedScalarFieldContainer[int]
        device: str
        key: Key
        names: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, key: _Optional[_Union[Key, _Mapping]] = ..., batch_size: _Optional[_Iterable[int]] = ..., names: _Optional[_Iterable[str]] = ..., device: _Optional[str] = ...) -> None: ...
    class NonTensor(_message.Message):
        __slots__ = ["json", "key"]
        JSON_FIELD_NUMBER: _ClassVar[int]
        KEY_FIELD_NUMBER: _ClassVar[int]
        json: str
        key: Key
        def __init__(self, key: _Optional[_Union[Key, _Mapping]] = ..., json: _Optional[str] = ...) -> None: ...
    LEAVES_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    NON_TENSORS_FIELD_NUMBER: _ClassVar[int]
    leaves: _containers.RepeatedCompositeFieldContainer[Layout.Leaf]
    nodes: _containers.RepeatedCompositeFieldContainer[Layout.Node]
    non_tensors: _containers.RepeatedCompositeFieldContainer[Layout.NonTensor]
    def __init__(self, leaves: _Optional[_Iterable[_Union[Layout.Leaf, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Layout.Node, _Mapping]]] = ..., non_tensors: _Optional[_Iterable[_Union[Layout.NonTensor, _Mapping]]] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ["dtype", "offset", "ragged", "shape", "size"]
    class Ragged(_message.Message):
        __slots__ = ["dtype", "shape"]
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        dtype: DType
        shape: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, dtype: _Optional[_Union[DType, str]] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    RAGGED_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    dtype: DType
    offset: int
    ragged: Tensor.Ragged
    shape: _containers.RepeatedScalarFieldContainer[int]
    size: int
    def __init__(self, dtype: _Optional[_Union[DType, str]] = ..., shape: _Optional[_Iterable[int]] = ..., offset: _Optional[int] = ..., size: _Optional[int] = ..., ragged: _Optional[_Union[Tensor.Ragged, _Mapping]] = ...) -> None: ...

class DType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Codec(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

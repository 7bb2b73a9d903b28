from replayring.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
FALLBACK_EPOCH: Fallback
FALLBACK_NONE: Fallback
FALLBACK_PRIORITY: Fallback
FALLBACK_TRAJECTORY: Fallback
FALLBACK_UNSPECIFIED: Fallback
FALLBACK_WINDOW: Fallback
WHEN_FULL_BLOCK: WhenFull
WHEN_FULL_UNSPECIFIED: WhenFull

class StreamInfo(_message.Message):
    __slots__ = ["end", "gaps", "id", "name", "oldest"]
    END_FIELD_NUMBER: _ClassVar[int]
    GAPS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OLDEST_FIELD_NUMBER: _ClassVar[int]
    end: int
    gaps: _containers.RepeatedScalarFieldContainer[int]
    id: int
    name: str
    oldest: int
    def __init__(self, name: _Optional[str] = ..., id: _Optional[int] = ..., oldest: _Optional[int] = ..., end: _Optional[int] = ..., gaps: _Optional[_Iterable[int]] = ...) -> None: ...

class TableInfo(_message.Message):
    __slots__ = ["created_with", "name", "options", "schema", "views"]
    CREATED_WITH_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    VIEWS_FIELD_NUMBER: _ClassVar[int]
    created_with: TableOptions
    name: str
    options: TableOptions
    schema: _tensor_pb2.Layout
    views: _containers.RepeatedCompositeFieldContainer[ViewInfo]
    def __init__(self, name: _Optional[str] = ..., options: _Optional[_Union[TableOptions, _Mapping]] = ..., schema: _Optional[_Union[_tensor_pb2.Layout, _Mapping]] = ..., created_with: _Optional[_Union[TableOptions, _Mapping]] = ..., views: _Optional[_Iterable[_Union[ViewInfo, _Mapping]]] = ...) -> None: ...

class TableOptions(_message.Message):
    __slots__ = ["after", "compression", "cross_episodes", "defaults", "end_key", "end_keys", "episodes", "fallback", "frame_stack", "fresh", "init_key", "json", "lease", "max_bytes", "max_deliveries", "max_records", "min_size", "next_of", "pad_output", "priority_alpha", "priority_beta", "priority_key", "ragged", "ratio_tolerance", "samples_per_insert", "seed", "slice_len", "span_left", "span_right", "stream_capacity", "strict_length", "traj_key", "truncated_key", "version_key", "when_full"]
    class Compression(_message.Message):
        __slots__ = ["codec", "key"]
        CODEC_FIELD_NUMBER: _ClassVar[int]
        KEY_FIELD_NUMBER: _ClassVar[int]
        codec: _tensor_pb2.Codec
        key: _tensor_pb2.Key
        def __init__(self, key: _Optional[_Union[_tensor_pb2.Key, _Mapping]] = ..., codec: _Optional[_Union[_tensor_pb2.Codec, str]] = ...) -> None: ...
    class Default(_message.Message):
        __slots__ = ["dtype", "key", "shape", "value"]
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        KEY_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        dtype: _tensor_pb2.DType
        key: _tensor_pb2.Key
        shape: _containers.RepeatedScalarFieldContainer[int]
        value: bytes
        def __init__(self, key: _Optional[_Union[_tensor_pb2.Key, _Mapping]] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., shape: _Optional[_Iterable[int]] = ..., value: _Optional[bytes] = ...) -> None: ...
    class FrameStack(_message.Message):
        __slots__ = ["axis", "count", "key"]
        AXIS_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        KEY_FIELD_NUMBER: _ClassVar[int]
        axis: int
        count: int
        key: _tensor_pb2.Key
        def __init__(self, key: _Optional[_Union[_tensor_pb2.Key, _Mapping]] = ..., count: _Optional[int] = ..., axis: _Optional[int] = ...) -> None: ...
    class NextOf(_message.Message):
        __slots__ = ["key", "of"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        OF_FIELD_NUMBER: _ClassVar[int]
        key: _tensor_pb2.Key
        of: _tensor_pb2.Key
        def __init__(self, key: _Optional[_Union[_tensor_pb2.Key, _Mapping]] = ..., of: _Optional[_Union[_tensor_pb2.Key, _Mapping]] = ...) -> None: ...
    AFTER_FIELD_NUMBER: _ClassVar[int]
    COMPRESSION_FIELD_NUMBER: _ClassVar[int]
    CROSS_EPISODES_FIELD_NUMBER: _ClassVar[int]
    DEFAULTS_FIELD_NUMBER: _ClassVar[int]
    END_KEYS_FIELD_NUMBER: _ClassVar[int]
    END_KEY_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    FALLBACK_FIELD_NUMBER: _ClassVar[int]
    FRAME_STACK_FIELD_NUMBER: _ClassVar[int]
    FRESH_FIELD_NUMBER: _ClassVar[int]
    INIT_KEY_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_DELIVERIES_FIELD_NUMBER: _ClassVar[int]
    MAX_RECORDS_FIELD_NUMBER: _ClassVar[int]
    MIN_SIZE_FIELD_NUMBER: _ClassVar[int]
    NEXT_OF_FIELD_NUMBER: _ClassVar[int]
    PAD_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_ALPHA_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_BETA_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_KEY_FIELD_NUMBER: _ClassVar[int]
    RAGGED_FIELD_NUMBER: _ClassVar[int]
    RATIO_TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_PER_INSERT_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SLICE_LEN_FIELD_NUMBER: _ClassVar[int]
    SPAN_LEFT_FIELD_NUMBER: _ClassVar[int]
    SPAN_RIGHT_FIELD_NUMBER: _ClassVar[int]
    STREAM_CAPACITY_FIELD_NUMBER: _ClassVar[int]
    STRICT_LENGTH_FIELD_NUMBER: _ClassVar[int]
    TRAJ_KEY_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_KEY_FIELD_NUMBER: _ClassVar[int]
    VERSION_KEY_FIELD_NUMBER: _ClassVar[int]
    WHEN_FULL_FIELD_NUMBER: _ClassVar[int]
    after: str
    compression: _containers.RepeatedCompositeFieldContainer[TableOptions.Compression]
    cross_episodes: bool
    defaults: _containers.RepeatedCompositeFieldContainer[TableOptions.Default]
    end_key: _tensor_pb2.Key
    end_keys: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Key]
    episodes: bool
    fallback: Fallback
    frame_stack: _containers.RepeatedCompositeFieldContainer[TableOptions.FrameStack]
    fresh: bool
    init_key: _tensor_pb2.Key
    json: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Key]
    lease: float
    max_bytes: int
    max_deliveries: int
    max_records: int
    min_size: int
    next_of: _containers.RepeatedCompositeFieldContainer[TableOptions.NextOf]
    pad_output: bool
    priority_alpha: float
    priority_beta: float
    priority_key: _tensor_pb2.Key
    ragged: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Key]
    ratio_tolerance: float
    samples_per_insert: float
    seed: int
    slice_len: int
    span_left: int
    span_right: int
    stream_capacity: int
    strict_length: bool
    traj_key: _tensor_pb2.Key
    truncated_key: _tensor_pb2.Key
    version_key: _tensor_pb2.Key
    when_full: WhenFull
    def __init__(self, stream_capacity: _Optional[int] = ..., slice_len: _Optional[int] = ..., end_key: _Optional[_Union[_tensor_pb2.Key, _Mapping]] = ..., end_keys: _Optional[_Iterable[_Union[_tensor_pb2.Key, _Mapping]]] = ..., traj_key: _Optional[_Union[_tensor_pb2.Key, _Mapping]] = ..., truncated_key: _Optional[_Union[_tensor_pb2.Key, _Mapping]] = ..., init_key: _Optional[_Union[_tensor_pb2.Key, _Mapping]] = ..., strict_length: bool = ..., pad_output: bool = ..., span_left: _Optional[int] = ..., span_right: _Optional[int] = ..., cross_episodes: bool = ..., fresh: bool = ..., fallback: _Optional[_Union[Fallback, str]] = ..., max_records: _Optional[int] = ..., max_bytes: _Optional[int] = ..., seed: _Optional[int] = ..., min_size: _Optional[int] = ..., samples_per_insert: _Optional[float] = ..., ratio_tolerance: _Optional[float] = ..., priority_alpha: _Optional[float] = ..., priority_beta: _Optional[float] = ..., priority_key: _Optional[_Union[_tensor_pb2.Key, _Mapping]] = ..., compression: _Optional[_Iterable[_Union[TableOptions.Compression, _Mapping]]] = ..., episodes: bool = ..., defaults: _Optional[_Iterable[_Union[TableOptions.Default, _Mapping]]] = ..., next_of: _Optional[_Iterable[_Union[TableOptions.NextOf, _Mapping]]] = ..., frame_stack: _Optional[_Iterable[_Union[TableOptions.FrameStack, _Mapping]]] = ..., ragged: _Optional[_Iterable[_Union[_tensor_pb2.Key, _Mapping]]] = ..., json: _Optional[_Iterable[_Union[_tensor_pb2.Key, _Mapping]]] = ..., lease: _Optional[float] = ..., max_deliveries: _Optional[int] = ..., after: _Optional[str] = ..., when_full: _Optional[_Union[WhenFull, str]] = ..., version_key: _Optional[_Union[_tensor_pb2.Key, _Mapping]] = ...) -> None: ...

class TableStats(_message.Message):
    __slots__ = ["bytes", "capacity", "epoch", "epoch_left", "fallback_served", "fresh_dropped", "fresh_queued", "fresh_served", "inserted", "name", "queue", "sampled", "sampler_wait_seconds", "size", "streams", "views", "waiting_samplers", "waiting_writers", "writer_wait_seconds", "writes_refused"]
    class Queue(_message.Message):
        __slots__ = ["awaited", "blocked_writers", "finished", "given_up", "leased", "redelivered", "stale_dropped"]
        AWAITED_FIELD_NUMBER: _ClassVar[int]
        BLOCKED_WRITERS_FIELD_NUMBER: _ClassVar[int]
        FINISHED_FIELD_NUMBER: _ClassVar[int]
        GIVEN_UP_FIELD_NUMBER: _ClassVar[int]
        LEASED_FIELD_NUMBER: _ClassVar[int]
        REDELIVERED_FIELD_NUMBER: _ClassVar[int]
        STALE_DROPPED_FIELD_NUMBER: _ClassVar[int]
        awaited: int
        blocked_writers: int
        finished: int
        given_up: int
        leased: int
        redelivered: int
        stale_dropped: int
        def __init__(self, awaited: _Optional[int] = ..., leased: _Optional[int] = ..., finished: _Optional[int] = ..., given_up: _Optional[int] = ..., stale_dropped: _Optional[int] = ..., redelivered: _Optional[int] = ..., blocked_writers: _Optional[int] = ...) -> None: ...
    BYTES_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    EPOCH_LEFT_FIELD_NUMBER: _ClassVar[int]
    FALLBACK_SERVED_FIELD_NUMBER: _ClassVar[int]
    FRESH_DROPPED_FIELD_NUMBER: _ClassVar[int]
    FRESH_QUEUED_FIELD_NUMBER: _ClassVar[int]
    FRESH_SERVED_FIELD_NUMBER: _ClassVar[int]
    INSERTED_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    SAMPLED_FIELD_NUMBER: _ClassVar[int]
    SAMPLER_WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    VIEWS_FIELD_NUMBER: _ClassVar[int]
    WAITING_SAMPLERS_FIELD_NUMBER: _ClassVar[int]
    WAITING_WRITERS_FIELD_NUMBER: _ClassVar[int]
    WRITER_WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    WRITES_REFUSED_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    capacity: int
    epoch: int
    epoch_left: int
    fallback_served: int
    fresh_dropped: int
    fresh_queued: int
    fresh_served: int
    inserted: int
    name: str
    queue: TableStats.Queue
    sampled: int
    sampler_wait_seconds: float
    size: int
    streams: int
    views: _containers.RepeatedCompositeFieldContainer[TableStats]
    waiting_samplers: int
    waiting_writers: int
    writer_wait_seconds: float
    writes_refused: int
    def __init__(self, name: _Optional[str] = ..., size: _Optional[int] = ..., bytes: _Optional[int] = ..., inserted: _Optional[int] = ..., sampled: _Optional[int] = ..., fresh_served: _Optional[int] = ..., fallback_served: _Optional[int] = ..., fresh_queued: _Optional[int] = ..., fresh_dropped: _Optional[int] = ..., streams: _Optional[int] = ..., waiting_samplers: _Optional[int] = ..., waiting_writers: _Optional[int] = ..., sampler_wait_seconds: _Optional[float] = ..., writer_wait_seconds: _Optional[float] = ..., writes_refused: _Optional[int] = ..., capacity: _Optional[int] = ..., views: _Optional[_Iterable[_Union[TableStats, _Mapping]]] = ..., epoch: _Optional[int] = ..., epoch_left: _Optional[int] = ..., queue: _Optional[_Union[TableStats.Queue, _Mapping]] = ...) -> None: ...

class ViewInfo(_message.Message):
    __slots__ = ["created_with", "name", "options"]
    CREATED_WITH_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    created_with: TableOptions
    name: str
    options: TableOptions
    def __init__(self, name: _Optional[str] = ..., options: _Optional[_Union[TableOptions, _Mapping]] = ..., created_with: _Optional[_Union[TableOptions, _Mapping]] = ...) -> None: ...

class Fallback(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class WhenFull(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DescribeShardRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class DescribeShardResponse(_message.Message):
    __slots__ = ["addresses", "draining", "gateway", "index", "ready"]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    GATEWAY_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    draining: bool
    gateway: bool
    index: int
    ready: bool
    def __init__(self, index: _Optional[int] = ..., addresses: _Optional[_Iterable[str]] = ..., draining: bool = ..., ready: bool = ..., gateway: bool = ...) -> None: ...

class DrainShardRequest(_message.Message):
    __slots__ = ["draining", "timeout_seconds"]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    draining: bool
    timeout_seconds: float
    def __init__(self, draining: bool = ..., timeout_seconds: _Optional[float] = ...) -> None: ...

class DrainShardResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class LocateRequest(_message.Message):
    __slots__ = ["candidates", "streams", "table"]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    candidates: _containers.RepeatedScalarFieldContainer[int]
    streams: _containers.RepeatedScalarFieldContainer[str]
    table: str
    def __init__(self, table: _Optional[str] = ..., streams: _Optional[_Iterable[str]] = ..., candidates: _Optional[_Iterable[int]] = ...) -> None: ...

class LocateResponse(_message.Message):
    __slots__ = ["held", "scores", "shard"]
    HELD_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    held: _containers.RepeatedScalarFieldContainer[bool]
    scores: _containers.RepeatedScalarFieldContainer[int]
    shard: DescribeShardResponse
    def __init__(self, shard: _Optional[_Union[DescribeShardResponse, _Mapping]] = ..., held: _Optional[_Iterable[bool]] = ..., scores: _Optional[_Iterable[int]] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ["allowance", "epoch", "epoch_left", "fallback_weight", "fresh_queued", "generation", "held_back", "options_fingerprint", "priority_beta", "schema_fingerprint", "smallest_weight"]
    ALLOWANCE_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    EPOCH_LEFT_FIELD_NUMBER: _ClassVar[int]
    FALLBACK_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    FRESH_QUEUED_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    HELD_BACK_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_BETA_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    SMALLEST_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    allowance: float
    epoch: int
    epoch_left: int
    fallback_weight: float
    fresh_queued: int
    generation: int
    held_back: bool
    options_fingerprint: int
    priority_beta: float
    schema_fingerprint: int
    smallest_weight: float
    def __init__(self, fresh_queued: _Optional[int] = ..., fallback_weight: _Optional[float] = ..., smallest_weight: _Optional[float] = ..., held_back: bool = ..., allowance: _Optional[float] = ..., options_fingerprint: _Optional[int] = ..., schema_fingerprint: _Optional[int] = ..., generation: _Optional[int] = ..., priority_beta: _Optional[float] = ..., epoch: _Optional[int] = ..., epoch_left: _Optional[int] = ...) -> None: ...

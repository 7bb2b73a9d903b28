from replayring.v1 import shard_pb2 as _shard_pb2
from replayring.v1 import table_pb2 as _table_pb2
from replayring.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AcknowledgeRequest(_message.Message):
    __slots__ = ["data", "handles", "patch", "receipt", "table", "view"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    PATCH_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    handles: _tensor_pb2.Tensor
    patch: _tensor_pb2.Layout
    receipt: bytes
    table: str
    view: str
    def __init__(self, table: _Optional[str] = ..., view: _Optional[str] = ..., receipt: _Optional[bytes] = ..., handles: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., patch: _Optional[_Union[_tensor_pb2.Layout, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class AcknowledgeResponse(_message.Message):
    __slots__ = ["finished"]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    finished: bool
    def __init__(self, finished: bool = ...) -> None: ...

class AlterRequest(_message.Message):
    __slots__ = ["changed", "check_only", "evict", "options", "table", "view"]
    CHANGED_FIELD_NUMBER: _ClassVar[int]
    CHECK_ONLY_FIELD_NUMBER: _ClassVar[int]
    EVICT_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    changed: _containers.RepeatedScalarFieldContainer[str]
    check_only: bool
    evict: bool
    options: _table_pb2.TableOptions
    table: str
    view: str
    def __init__(self, table: _Optional[str] = ..., view: _Optional[str] = ..., options: _Optional[_Union[_table_pb2.TableOptions, _Mapping]] = ..., changed: _Optional[_Iterable[str]] = ..., evict: bool = ..., check_only: bool = ...) -> None: ...

class AlterResponse(_message.Message):
    __slots__ = ["info"]
    INFO_FIELD_NUMBER: _ClassVar[int]
    info: _table_pb2.TableInfo
    def __init__(self, info: _Optional[_Union[_table_pb2.TableInfo, _Mapping]] = ...) -> None: ...

class CanSampleRequest(_message.Message):
    __slots__ = ["epoch", "fresh", "slices", "table", "timeout_seconds", "view"]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    FRESH_FIELD_NUMBER: _ClassVar[int]
    SLICES_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    fresh: bool
    slices: int
    table: str
    timeout_seconds: float
    view: str
    def __init__(self, table: _Optional[str] = ..., slices: _Optional[int] = ..., fresh: bool = ..., timeout_seconds: _Optional[float] = ..., view: _Optional[str] = ..., epoch: _Optional[int] = ...) -> None: ...

class CanSampleResponse(_message.Message):
    __slots__ = ["can_sample", "offer", "waiting_for"]
    CAN_SAMPLE_FIELD_NUMBER: _ClassVar[int]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_FIELD_NUMBER: _ClassVar[int]
    can_sample: bool
    offer: _shard_pb2.Offer
    waiting_for: str
    def __init__(self, can_sample: bool = ..., waiting_for: _Optional[str] = ..., offer: _Optional[_Union[_shard_pb2.Offer, _Mapping]] = ...) -> None: ...

class CheckpointRequest(_message.Message):
    __slots__ = ["timeout_seconds"]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    timeout_seconds: float
    def __init__(self, timeout_seconds: _Optional[float] = ...) -> None: ...

class CheckpointResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ClearTableRequest(_message.Message):
    __slots__ = ["table"]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    table: str
    def __init__(self, table: _Optional[str] = ...) -> None: ...

class ClearTableResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class CreateTableRequest(_message.Message):
    __slots__ = ["copy", "created_with", "options", "schema", "table", "views"]
    COPY_FIELD_NUMBER: _ClassVar[int]
    CREATED_WITH_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    VIEWS_FIELD_NUMBER: _ClassVar[int]
    copy: bool
    created_with: _table_pb2.TableOptions
    options: _table_pb2.TableOptions
    schema: _tensor_pb2.Layout
    table: str
    views: _containers.RepeatedCompositeFieldContainer[_table_pb2.ViewInfo]
    def __init__(self, table: _Optional[str] = ..., options: _Optional[_Union[_table_pb2.TableOptions, _Mapping]] = ..., schema: _Optional[_Union[_tensor_pb2.Layout, _Mapping]] = ..., copy: bool = ..., created_with: _Optional[_Union[_table_pb2.TableOptions, _Mapping]] = ..., views: _Optional[_Iterable[_Union[_table_pb2.ViewInfo, _Mapping]]] = ...) -> None: ...

class CreateTableResponse(_message.Message):
    __slots__ = ["info"]
    INFO_FIELD_NUMBER: _ClassVar[int]
    info: _table_pb2.TableInfo
    def __init__(self, info: _Optional[_Union[_table_pb2.TableInfo, _Mapping]] = ...) -> None: ...

class CreateViewRequest(_message.Message):
    __slots__ = ["check_only", "options", "table", "view"]
    CHECK_ONLY_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    check_only: bool
    options: _table_pb2.TableOptions
    table: str
    view: str
    def __init__(self, table: _Optional[str] = ..., view: _Optional[str] = ..., options: _Optional[_Union[_table_pb2.TableOptions, _Mapping]] = ..., check_only: bool = ...) -> None: ...

class CreateViewResponse(_message.Message):
    __slots__ = ["info"]
    INFO_FIELD_NUMBER: _ClassVar[int]
    info: _table_pb2.TableInfo
    def __init__(self, info: _Optional[_Union[_table_pb2.TableInfo, _Mapping]] = ...) -> None: ...

class DescribeTableRequest(_message.Message):
    __slots__ = ["expected", "list_streams", "table"]
    EXPECTED_FIELD_NUMBER: _ClassVar[int]
    LIST_STREAMS_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    expected: _table_pb2.TableInfo
    list_streams: bool
    table: str
    def __init__(self, table: _Optional[str] = ..., list_streams: bool = ..., expected: _Optional[_Union[_table_pb2.TableInfo, _Mapping]] = ...) -> None: ...

class DescribeTableResponse(_message.Message):
    __slots__ = ["info", "streams"]
    INFO_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    info: _table_pb2.TableInfo
    streams: _containers.RepeatedCompositeFieldContainer[_table_pb2.StreamInfo]
    def __init__(self, info: _Optional[_Union[_table_pb2.TableInfo, _Mapping]] = ..., streams: _Optional[_Iterable[_Union[_table_pb2.StreamInfo, _Mapping]]] = ...) -> None: ...

class DropStreamRequest(_message.Message):
    __slots__ = ["stream", "table"]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    stream: str
    table: str
    def __init__(self, table: _Optional[str] = ..., stream: _Optional[str] = ...) -> None: ...

class DropStreamResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class DropTableRequest(_message.Message):
    __slots__ = ["table"]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    table: str
    def __init__(self, table: _Optional[str] = ...) -> None: ...

class DropTableResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class DropViewRequest(_message.Message):
    __slots__ = ["table", "view"]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    table: str
    view: str
    def __init__(self, table: _Optional[str] = ..., view: _Optional[str] = ...) -> None: ...

class DropViewResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class EndStreamsRequest(_message.Message):
    __slots__ = ["table"]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    table: str
    def __init__(self, table: _Optional[str] = ...) -> None: ...

class EndStreamsResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class FetchRequest(_message.Message):
    __slots__ = ["name", "newer_than", "timeout_seconds"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    NEWER_THAN_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    newer_than: int
    timeout_seconds: float
    def __init__(self, name: _Optional[str] = ..., newer_than: _Optional[int] = ..., timeout_seconds: _Optional[float] = ...) -> None: ...

class FetchResponse(_message.Message):
    __slots__ = ["data", "padding", "parameters", "version"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    padding: bytes
    parameters: _tensor_pb2.Layout
    version: int
    def __init__(self, parameters: _Optional[_Union[_tensor_pb2.Layout, _Mapping]] = ..., version: _Optional[int] = ..., padding: _Optional[bytes] = ..., data: _Optional[bytes] = ...) -> None: ...

class InsertRequest(_message.Message):
    __slots__ = ["data", "epoch", "records", "sequence", "stream", "table", "timeout_seconds", "writer_id"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    WRITER_ID_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    epoch: int
    records: _tensor_pb2.Layout
    sequence: int
    stream: str
    table: str
    timeout_seconds: float
    writer_id: int
    def __init__(self, table: _Optional[str] = ..., stream: _Optional[str] = ..., records: _Optional[_Union[_tensor_pb2.Layout, _Mapping]] = ..., writer_id: _Optional[int] = ..., epoch: _Optional[int] = ..., sequence: _Optional[int] = ..., timeout_seconds: _Optional[float] = ..., data: _Optional[bytes] = ...) -> None: ...

class InsertResponse(_message.Message):
    __slots__ = ["epoch"]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    def __init__(self, epoch: _Optional[int] = ...) -> None: ...

class ListEpisodesRequest(_message.Message):
    __slots__ = ["page", "table", "total", "view"]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    page: bytes
    table: str
    total: _tensor_pb2.Key
    view: str
    def __init__(self, table: _Optional[str] = ..., view: _Optional[str] = ..., total: _Optional[_Union[_tensor_pb2.Key, _Mapping]] = ..., page: _Optional[bytes] = ...) -> None: ...

class ListEpisodesResponse(_message.Message):
    __slots__ = ["finished", "lengths", "next_page", "partial", "starts", "stream_names", "streams", "totals"]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_FIELD_NUMBER: _ClassVar[int]
    STARTS_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    STREAM_NAMES_FIELD_NUMBER: _ClassVar[int]
    TOTALS_FIELD_NUMBER: _ClassVar[int]
    finished: _containers.RepeatedScalarFieldContainer[bool]
    lengths: _containers.RepeatedScalarFieldContainer[int]
    next_page: bytes
    partial: _containers.RepeatedScalarFieldContainer[bool]
    starts: _containers.RepeatedScalarFieldContainer[int]
    stream_names: _containers.RepeatedScalarFieldContainer[str]
    streams: _containers.RepeatedScalarFieldContainer[int]
    totals: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, stream_names: _Optional[_Iterable[str]] = ..., streams: _Optional[_Iterable[int]] = ..., starts: _Optional[_Iterable[int]] = ..., lengths: _Optional[_Iterable[int]] = ..., finished: _Optional[_Iterable[bool]] = ..., partial: _Optional[_Iterable[bool]] = ..., totals: _Optional[_Iterable[float]] = ..., next_page: _Optional[bytes] = ...) -> None: ...

class ListTablesRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ListTablesResponse(_message.Message):
    __slots__ = ["tables"]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    tables: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, tables: _Optional[_Iterable[str]] = ...) -> None: ...

class NStep(_message.Message):
    __slots__ = ["gamma", "n", "reward_key"]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    N_FIELD_NUMBER: _ClassVar[int]
    REWARD_KEY_FIELD_NUMBER: _ClassVar[int]
    gamma: float
    n: int
    reward_key: _tensor_pb2.Key
    def __init__(self, n: _Optional[int] = ..., gamma: _Optional[float] = ..., reward_key: _Optional[_Union[_tensor_pb2.Key, _Mapping]] = ...) -> None: ...

class OpenLocalChannelRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class OpenLocalChannelResponse(_message.Message):
    __slots__ = ["buffers", "proof", "socket", "ticket"]
    BUFFERS_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    SOCKET_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    buffers: ShareMemoryResponse
    proof: bytes
    socket: str
    ticket: bytes
    def __init__(self, socket: _Optional[str] = ..., ticket: _Optional[bytes] = ..., proof: _Optional[bytes] = ..., buffers: _Optional[_Union[ShareMemoryResponse, _Mapping]] = ...) -> None: ...

class ProposeSchemaRequest(_message.Message):
    __slots__ = ["schema", "table"]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    schema: _tensor_pb2.Layout
    table: str
    def __init__(self, table: _Optional[str] = ..., schema: _Optional[_Union[_tensor_pb2.Layout, _Mapping]] = ...) -> None: ...

class ProposeSchemaResponse(_message.Message):
    __slots__ = ["schema"]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    schema: _tensor_pb2.Layout
    def __init__(self, schema: _Optional[_Union[_tensor_pb2.Layout, _Mapping]] = ...) -> None: ...

class PublishRequest(_message.Message):
    __slots__ = ["data", "name", "parameters"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    name: str
    parameters: _tensor_pb2.Layout
    def __init__(self, name: _Optional[str] = ..., parameters: _Optional[_Union[_tensor_pb2.Layout, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class PublishResponse(_message.Message):
    __slots__ = ["version"]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    version: int
    def __init__(self, version: _Optional[int] = ...) -> None: ...

class ReadRequest(_message.Message):
    __slots__ = ["accepted_codecs", "accepts_ragged", "keys", "positions_only", "priorities", "start", "stop", "stream", "table", "view"]
    ACCEPTED_CODECS_FIELD_NUMBER: _ClassVar[int]
    ACCEPTS_RAGGED_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_ONLY_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    accepted_codecs: _containers.RepeatedScalarFieldContainer[_tensor_pb2.Codec]
    accepts_ragged: bool
    keys: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Key]
    positions_only: bool
    priorities: bool
    start: int
    stop: int
    stream: str
    table: str
    view: str
    def __init__(self, table: _Optional[str] = ..., stream: _Optional[str] = ..., start: _Optional[int] = ..., stop: _Optional[int] = ..., keys: _Optional[_Iterable[_Union[_tensor_pb2.Key, _Mapping]]] = ..., priorities: bool = ..., accepted_codecs: _Optional[_Iterable[_Union[_tensor_pb2.Codec, str]]] = ..., view: _Optional[str] = ..., positions_only: bool = ..., accepts_ragged: bool = ...) -> None: ...

class ReadResponse(_message.Message):
    __slots__ = ["data", "padding", "priorities", "records", "start", "stop", "stream_id"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    STREAM_ID_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    padding: bytes
    priorities: _containers.RepeatedScalarFieldContainer[float]
    records: _tensor_pb2.Layout
    start: int
    stop: int
    stream_id: int
    def __init__(self, records: _Optional[_Union[_tensor_pb2.Layout, _Mapping]] = ..., start: _Optional[int] = ..., stop: _Optional[int] = ..., stream_id: _Optional[int] = ..., priorities: _Optional[_Iterable[float]] = ..., padding: _Optional[bytes] = ..., data: _Optional[bytes] = ...) -> None: ...

class ReleaseRequest(_message.Message):
    __slots__ = ["receipt", "table", "unseen", "view"]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    UNSEEN_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    receipt: bytes
    table: str
    unseen: bool
    view: str
    def __init__(self, table: _Optional[str] = ..., view: _Optional[str] = ..., receipt: _Optional[bytes] = ..., unseen: bool = ...) -> None: ...

class ReleaseResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class RenewRequest(_message.Message):
    __slots__ = ["receipt", "table", "view"]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    receipt: bytes
    table: str
    view: str
    def __init__(self, table: _Optional[str] = ..., view: _Optional[str] = ..., receipt: _Optional[bytes] = ...) -> None: ...

class RenewResponse(_message.Message):
    __slots__ = ["ended", "lease_seconds"]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ended: bytes
    lease_seconds: float
    def __init__(self, ended: _Optional[bytes] = ..., lease_seconds: _Optional[float] = ...) -> None: ...

class SampleRequest(_message.Message):
    __slots__ = ["accepted_codecs", "accepts_lease", "accepts_ragged", "at_least", "epoch", "fresh", "keys", "max_fresh", "min_version", "n_step", "packed_slices", "pad_float", "pad_int", "priority_beta", "shared_buffer", "shared_serial", "slices", "spare_padding", "table", "timeout_seconds", "view"]
    ACCEPTED_CODECS_FIELD_NUMBER: _ClassVar[int]
    ACCEPTS_LEASE_FIELD_NUMBER: _ClassVar[int]
    ACCEPTS_RAGGED_FIELD_NUMBER: _ClassVar[int]
    AT_LEAST_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    FRESH_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    MAX_FRESH_FIELD_NUMBER: _ClassVar[int]
    MIN_VERSION_FIELD_NUMBER: _ClassVar[int]
    N_STEP_FIELD_NUMBER: _ClassVar[int]
    PACKED_SLICES_FIELD_NUMBER: _ClassVar[int]
    PAD_FLOAT_FIELD_NUMBER: _ClassVar[int]
    PAD_INT_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_BETA_FIELD_NUMBER: _ClassVar[int]
    SHARED_BUFFER_FIELD_NUMBER: _ClassVar[int]
    SHARED_SERIAL_FIELD_NUMBER: _ClassVar[int]
    SLICES_FIELD_NUMBER: _ClassVar[int]
    SPARE_PADDING_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    accepted_codecs: _containers.RepeatedScalarFieldContainer[_tensor_pb2.Codec]
    accepts_lease: bool
    accepts_ragged: bool
    at_least: int
    epoch: int
    fresh: bool
    keys: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Key]
    max_fresh: int
    min_version: float
    n_step: NStep
    packed_slices: bool
    pad_float: float
    pad_int: int
    priority_beta: float
    shared_buffer: int
    shared_serial: int
    slices: int
    spare_padding: bool
    table: str
    timeout_seconds: float
    view: str
    def __init__(self, table: _Optional[str] = ..., slices: _Optional[int] = ..., timeout_seconds: _Optional[float] = ..., keys: _Optional[_Iterable[_Union[_tensor_pb2.Key, _Mapping]]] = ..., fresh: bool = ..., pad_int: _Optional[int] = ..., pad_float: _Optional[float] = ..., priority_beta: _Optional[float] = ..., max_fresh: _Optional[int] = ..., accepted_codecs: _Optional[_Iterable[_Union[_tensor_pb2.Codec, str]]] = ..., shared_buffer: _Optional[int] = ..., shared_serial: _Optional[int] = ..., view: _Optional[str] = ..., at_least: _Optional[int] = ..., epoch: _Optional[int] = ..., spare_padding: bool = ..., packed_slices: bool = ..., n_step: _Optional[_Union[NStep, _Mapping]] = ..., accepts_ragged: bool = ..., accepts_lease: bool = ..., min_version: _Optional[float] = ...) -> None: ...

class SampleResponse(_message.Message):
    __slots__ = ["batch", "data", "offer", "padding", "shared_size", "slices"]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    SHARED_SIZE_FIELD_NUMBER: _ClassVar[int]
    SLICES_FIELD_NUMBER: _ClassVar[int]
    batch: _tensor_pb2.Layout
    data: bytes
    offer: _shard_pb2.Offer
    padding: bytes
    shared_size: int
    slices: Slices
    def __init__(self, batch: _Optional[_Union[_tensor_pb2.Layout, _Mapping]] = ..., slices: _Optional[_Union[Slices, _Mapping]] = ..., offer: _Optional[_Union[_shard_pb2.Offer, _Mapping]] = ..., shared_size: _Optional[int] = ..., padding: _Optional[bytes] = ..., data: _Optional[bytes] = ...) -> None: ...

class ShareMemoryRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ShareMemoryResponse(_message.Message):
    __slots__ = ["secret", "socket"]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    SOCKET_FIELD_NUMBER: _ClassVar[int]
    secret: bytes
    socket: str
    def __init__(self, socket: _Optional[str] = ..., secret: _Optional[bytes] = ...) -> None: ...

class Slices(_message.Message):
    __slots__ = ["deliveries", "ends_epoch", "epoch", "fresh_count", "lease_seconds", "lengths", "packed", "receipt", "spare_padding", "starts", "stream_ids", "stream_names", "streams", "weights"]
    class Packed(_message.Message):
        __slots__ = ["firsts", "lengths", "weights"]
        FIRSTS_FIELD_NUMBER: _ClassVar[int]
        LENGTHS_FIELD_NUMBER: _ClassVar[int]
        WEIGHTS_FIELD_NUMBER: _ClassVar[int]
        firsts: _tensor_pb2.Tensor
        lengths: _tensor_pb2.Tensor
        weights: _tensor_pb2.Tensor
        def __init__(self, firsts: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., lengths: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., weights: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
    DELIVERIES_FIELD_NUMBER: _ClassVar[int]
    ENDS_EPOCH_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    FRESH_COUNT_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    SPARE_PADDING_FIELD_NUMBER: _ClassVar[int]
    STARTS_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    STREAM_IDS_FIELD_NUMBER: _ClassVar[int]
    STREAM_NAMES_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    deliveries: _containers.RepeatedScalarFieldContainer[int]
    ends_epoch: bool
    epoch: int
    fresh_count: int
    lease_seconds: float
    lengths: _containers.RepeatedScalarFieldContainer[int]
    packed: Slices.Packed
    receipt: bytes
    spare_padding: bool
    starts: _containers.RepeatedScalarFieldContainer[int]
    stream_ids: _containers.RepeatedScalarFieldContainer[int]
    stream_names: _containers.RepeatedScalarFieldContainer[str]
    streams: _containers.RepeatedScalarFieldContainer[int]
    weights: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, stream_names: _Optional[_Iterable[str]] = ..., stream_ids: _Optional[_Iterable[int]] = ..., streams: _Optional[_Iterable[int]] = ..., starts: _Optional[_Iterable[int]] = ..., lengths: _Optional[_Iterable[int]] = ..., weights: _Optional[_Iterable[float]] = ..., fresh_count: _Optional[int] = ..., epoch: _Optional[int] = ..., ends_epoch: bool = ..., spare_padding: bool = ..., packed: _Optional[_Union[Slices.Packed, _Mapping]] = ..., receipt: _Optional[bytes] = ..., lease_seconds: _Optional[float] = ..., deliveries: _Optional[_Iterable[int]] = ...) -> None: ...

class StatsRequest(_message.Message):
    __slots__ = ["table"]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    table: str
    def __init__(self, table: _Optional[str] = ...) -> None: ...

class StatsResponse(_message.Message):
    __slots__ = ["durability_lag_seconds", "memory_limit", "memory_used", "tables"]
    DURABILITY_LAG_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    durability_lag_seconds: float
    memory_limit: int
    memory_used: int
    tables: _containers.RepeatedCompositeFieldContainer[_table_pb2.TableStats]
    def __init__(self, tables: _Optional[_Iterable[_Union[_table_pb2.TableStats, _Mapping]]] = ..., memory_used: _Optional[int] = ..., memory_limit: _Optional[int] = ..., durability_lag_seconds: _Optional[float] = ...) -> None: ...

class UpdatePrioritiesRequest(_message.Message):
    __slots__ = ["data", "handles", "priorities", "table", "view"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    handles: _tensor_pb2.Tensor
    priorities: _tensor_pb2.Tensor
    table: str
    view: str
    def __init__(self, table: _Optional[str] = ..., handles: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., priorities: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., view: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class UpdatePrioritiesResponse(_message.Message):
    __slots__ = ["offer", "outcomes"]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    offer: _shard_pb2.Offer
    outcomes: bytes
    def __init__(self, outcomes: _Optional[bytes] = ..., offer: _Optional[_Union[_shard_pb2.Offer, _Mapping]] = ...) -> None: ...

class UpdateRequest(_message.Message):
    __slots__ = ["data", "handles", "mask", "patch", "require_newer", "table", "version_key", "versions"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    PATCH_FIELD_NUMBER: _ClassVar[int]
    REQUIRE_NEWER_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    VERSION_KEY_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    handles: _tensor_pb2.Tensor
    mask: _tensor_pb2.Tensor
    patch: _tensor_pb2.Layout
    require_newer: bool
    table: str
    version_key: _tensor_pb2.Key
    versions: _tensor_pb2.Tensor
    def __init__(self, table: _Optional[str] = ..., handles: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., patch: _Optional[_Union[_tensor_pb2.Layout, _Mapping]] = ..., mask: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., version_key: _Optional[_Union[_tensor_pb2.Key, _Mapping]] = ..., versions: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., require_newer: bool = ..., data: _Optional[bytes] = ...) -> None: ...

class UpdateResponse(_message.Message):
    __slots__ = ["outcomes"]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    outcomes: bytes
    def __init__(self, outcomes: _Optional[bytes] = ...) -> None: ...

class WriteRequest(_message.Message):
    __slots__ = ["chunk", "close", "data", "open", "report", "schema", "sync"]
    class Chunk(_message.Message):
        __slots__ = ["quiet", "run_lengths", "run_streams", "sequence"]
        QUIET_FIELD_NUMBER: _ClassVar[int]
        RUN_LENGTHS_FIELD_NUMBER: _ClassVar[int]
        RUN_STREAMS_FIELD_NUMBER: _ClassVar[int]
        SEQUENCE_FIELD_NUMBER: _ClassVar[int]
        quiet: bool
        run_lengths: _containers.RepeatedScalarFieldContainer[int]
        run_streams: _containers.RepeatedScalarFieldContainer[int]
        sequence: int
        def __init__(self, sequence: _Optional[int] = ..., run_streams: _Optional[_Iterable[int]] = ..., run_lengths: _Optional[_Iterable[int]] = ..., quiet: bool = ...) -> None: ...
    class Close(_message.Message):
        __slots__ = []
        def __init__(self) -> None: ...
    class Open(_message.Message):
        __slots__ = ["candidates", "epoch", "imported", "resume", "streams", "table", "table_fingerprint", "writer_id"]
        CANDIDATES_FIELD_NUMBER: _ClassVar[int]
        EPOCH_FIELD_NUMBER: _ClassVar[int]
        IMPORTED_FIELD_NUMBER: _ClassVar[int]
        RESUME_FIELD_NUMBER: _ClassVar[int]
        STREAMS_FIELD_NUMBER: _ClassVar[int]
        TABLE_FIELD_NUMBER: _ClassVar[int]
        TABLE_FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
        WRITER_ID_FIELD_NUMBER: _ClassVar[int]
        candidates: _containers.RepeatedScalarFieldContainer[int]
        epoch: int
        imported: bool
        resume: bool
        streams: _containers.RepeatedScalarFieldContainer[str]
        table: str
        table_fingerprint: int
        writer_id: int
        def __init__(self, table: _Optional[str] = ..., streams: _Optional[_Iterable[str]] = ..., writer_id: _Optional[int] = ..., resume: bool = ..., epoch: _Optional[int] = ..., table_fingerprint: _Optional[int] = ..., imported: bool = ..., candidates: _Optional[_Iterable[int]] = ...) -> None: ...
    class Report(_message.Message):
        __slots__ = []
        def __init__(self) -> None: ...
    class Sync(_message.Message):
        __slots__ = []
        def __init__(self) -> None: ...
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    CLOSE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    OPEN_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    SYNC_FIELD_NUMBER: _ClassVar[int]
    chunk: WriteRequest.Chunk
    close: WriteRequest.Close
    data: bytes
    open: WriteRequest.Open
    report: WriteRequest.Report
    schema: _tensor_pb2.Layout
    sync: WriteRequest.Sync
    def __init__(self, open: _Optional[_Union[WriteRequest.Open, _Mapping]] = ..., schema: _Optional[_Union[_tensor_pb2.Layout, _Mapping]] = ..., chunk: _Optional[_Union[WriteRequest.Chunk, _Mapping]] = ..., close: _Optional[_Union[WriteRequest.Close, _Mapping]] = ..., sync: _Optional[_Union[WriteRequest.Sync, _Mapping]] = ..., report: _Optional[_Union[WriteRequest.Report, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class WriteResponse(_message.Message):
    __slots__ = ["accepted", "durable", "opened", "waiting_for"]
    class Opened(_message.Message):
        __slots__ = ["epoch", "info", "persistent", "streams", "table_fingerprint"]
        EPOCH_FIELD_NUMBER: _ClassVar[int]
        INFO_FIELD_NUMBER: _ClassVar[int]
        PERSISTENT_FIELD_NUMBER: _ClassVar[int]
        STREAMS_FIELD_NUMBER: _ClassVar[int]
        TABLE_FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
        epoch: int
        info: _table_pb2.TableInfo
        persistent: bool
        streams: _containers.RepeatedCompositeFieldContainer[WriteResponse.Stream]
        table_fingerprint: int
        def __init__(self, epoch: _Optional[int] = ..., table_fingerprint: _Optional[int] = ..., info: _Optional[_Union[_table_pb2.TableInfo, _Mapping]] = ..., streams: _Optional[_Iterable[_Union[WriteResponse.Stream, _Mapping]]] = ..., persistent: bool = ...) -> None: ...
    class Stream(_message.Message):
        __slots__ = ["continued", "end", "id", "sequence"]
        CONTINUED_FIELD_NUMBER: _ClassVar[int]
        END_FIELD_NUMBER: _ClassVar[int]
        ID_FIELD_NUMBER: _ClassVar[int]
        SEQUENCE_FIELD_NUMBER: _ClassVar[int]
        continued: bool
        end: int
        id: int
        sequence: int
        def __init__(self, id: _Optional[int] = ..., end: _Optional[int] = ..., sequence: _Optional[int] = ..., continued: bool = ...) -> None: ...
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    OPENED_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_FIELD_NUMBER: _ClassVar[int]
    accepted: int
    durable: int
    opened: WriteResponse.Opened
    waiting_for: str
    def __init__(self, opened: _Optional[_Union[WriteResponse.Opened, _Mapping]] = ..., accepted: _Optional[int] = ..., durable: _Optional[int] = ..., waiting_for: _Optional[str] = ...) -> None: ...

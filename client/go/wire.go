package replayring

import (
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "replayring/v1"
)

// The daemon's limits.
const (
	maxRecordBytes  = 256 << 20
	maxBatchBytes   = 1 << 30
	maxNesting      = 32
	maxRank         = 16
	maxRecords      = 1 << 24
	maxSlices       = 1_000_000
	maxPacedRecords = 1024
	maxShards       = 1024
	shardShift      = 48
)

const paddingField, dataField = 14, 15

// message is a request in pieces, so that its data passes through no protobuf.
type message [][]byte

func (m message) size() (size int) {
	for _, piece := range m {
		size += len(piece)
	}
	return size
}

func seal(header proto.Message, data ...[]byte) (message, error) {
	front, err := proto.Marshal(header)
	if err != nil {
		return nil, invalid("%v", err)
	}
	size := message(data).size()
	if size > maxBatchBytes {
		return nil, newError(ErrInvalidArgument, "TOO_LARGE", "the request has %d bytes; the limit is %d", size, maxBatchBytes)
	}
	if size > 0 {
		front = protowire.AppendVarint(protowire.AppendTag(front, dataField, protowire.BytesType), uint64(size))
	}
	return append(message{front}, data...), nil
}

// unseal parses all of a reply but its data, which it returns in place.
func unseal(reply []byte, header proto.Message) (data []byte, err error) {
	var fields []byte
	for len(reply) > 0 {
		number, kind, size := protowire.ConsumeField(reply)
		if size < 0 {
			return nil, malformed(protowire.ParseError(size))
		}
		if number == dataField && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(reply)
			data, _ = protowire.ConsumeBytes(reply[tag:])
		} else if number != paddingField {
			fields = append(fields, reply[:size]...)
		}
		reply = reply[size:]
	}
	return data, malformed(proto.Unmarshal(fields, header))
}

type rawCodec struct{}

func (rawCodec) Name() string { return "proto" }

func (rawCodec) Marshal(value any) (pieces mem.BufferSlice, err error) {
	for _, piece := range value.(message) {
		pieces = append(pieces, mem.SliceBuffer(piece))
	}
	return pieces, nil
}

func (rawCodec) Unmarshal(pieces mem.BufferSlice, value any) error {
	*value.(*[]byte) = pieces.Materialize()
	return nil
}

// payload is the data of a request. It is a copy, since gRPC may read it after a call has failed.
type payload []byte

func (p *payload) add(t Tensor) *pb.Tensor {
	described := &pb.Tensor{Dtype: t.DType, Shape: t.Shape, Ragged: t.Ragged.encode(), Offset: uint64(len(*p)), Size: uint64(len(t.Data))}
	*p = append(*p, t.Data...)
	return described
}

func (p *payload) addDict(d TensorDict) (*pb.Layout, error) {
	layout := &pb.Layout{}
	return layout, d.visit(nil, func(key []string, entry Entry) error {
		switch entry := entry.(type) {
		case Tensor:
			layout.Leaves = append(layout.Leaves, &pb.Layout_Leaf{Key: Key(key...), Tensor: p.add(entry)})
			return blame(key, entry.check())
		case TensorDict:
			layout.Nodes = append(layout.Nodes, &pb.Layout_Node{Key: Key(key...)})
		case NonTensor:
			layout.NonTensors = append(layout.NonTensors, &pb.Layout_NonTensor{Key: Key(key...), Json: string(entry)})
		default:
			return invalid("key %q has no value", key)
		}
		return nil
	})
}

// decodeDict returns tensors that point into data, and the root's batch size.
func decodeDict(layout *pb.Layout, data []byte) (d TensorDict, batchSize []int64, err error) {
	d = TensorDict{}
	for _, node := range layout.GetNodes() {
		if len(node.GetKey().GetPath()) == 0 {
			batchSize = node.BatchSize
		} else if err := d.set(node.Key.Path, TensorDict{}); err != nil {
			return nil, nil, malformed(err)
		}
	}
	for _, leaf := range layout.GetLeaves() {
		start, size := leaf.GetTensor().GetOffset(), leaf.GetTensor().GetSize()
		if start > uint64(len(data)) || size > uint64(len(data))-start {
			return nil, nil, malformed(invalid("a tensor lies outside the data"))
		}
		tensor := Tensor{leaf.GetTensor().GetDtype(), leaf.GetTensor().GetShape(), data[start : start+size : start+size], raggedTypeOf(leaf.GetTensor())}
		if err = checkLeading(tensor, batchSize); err == nil {
			err = d.set(leaf.GetKey().GetPath(), tensor)
		}
		if err != nil {
			return nil, nil, malformed(err)
		}
	}
	for _, entry := range layout.GetNonTensors() {
		if err := d.set(entry.GetKey().GetPath(), NonTensor(entry.Json)); err != nil {
			return nil, nil, malformed(err)
		}
	}
	return d, batchSize, nil
}

package replayring

import (
	pb "replayring/v1"
)

const (
	chunkBytes   = 1 << 20
	chunkRecords = 1 << 15
	maxSpares    = 64
)

// run is consecutive rows of a write that go to one of the writer's streams.
type run struct {
	stream   int
	first, n int64
}

type chunk struct {
	header *pb.WriteRequest_Chunk
	// The schema must have been sent before the chunk.
	schema *pb.Layout
	// Two for each column: its numbers or lengths, and its texts.
	parts          [][]byte
	records, bytes int64
	// How often it has been given to gRPC.
	sends int
}

// outbox has a writer's records, from Append until the daemon has confirmed them.
type outbox struct {
	maxBytes, maxUnaccepted int64
	bytes, unaccepted       int64
	// Sequence numbers.
	sealed, accepted, durable uint64
	chunks                    []*chunk
	filling                   *chunk
	// The schema of the records that are put from now on.
	schema *pb.Layout
	// The memory of confirmed chunks, to be used again.
	spares [][][]byte
}

func (o *outbox) isEmpty() bool { return o.filling == nil && len(o.chunks) == 0 }

func (o *outbox) hasRoom(bytes, records int64) bool {
	return (o.bytes == 0 || o.bytes+bytes <= o.maxBytes) && records <= o.maxUnaccepted-o.unaccepted
}

func (o *outbox) put(records columns, r run, bytes int64) {
	// Adding a large run would copy what has gathered once more.
	if bytes > chunkBytes/2 {
		o.seal()
	}
	if o.filling == nil {
		o.filling = &chunk{header: &pb.WriteRequest_Chunk{Sequence: o.sealed + 1}, schema: o.schema}
		if last := len(o.spares) - 1; last >= 0 {
			o.filling.parts, o.spares = o.spares[last], o.spares[:last]
		}
		if len(o.filling.parts) != 2*len(records) {
			o.filling.parts = make([][]byte, 2*len(records))
		}
	}
	c, header := o.filling, o.filling.header
	for i, column := range records {
		fixed, texts := column.cut(r.first, r.n)
		c.parts[2*i], c.parts[2*i+1] = append(c.parts[2*i], fixed...), append(c.parts[2*i+1], texts...)
	}
	if last := len(header.RunStreams) - 1; last >= 0 && header.RunStreams[last] == uint32(r.stream) {
		header.RunLengths[last] += uint32(r.n)
	} else {
		header.RunStreams, header.RunLengths = append(header.RunStreams, uint32(r.stream)), append(header.RunLengths, uint32(r.n))
	}
	c.records, c.bytes, o.unaccepted, o.bytes = c.records+r.n, c.bytes+bytes, o.unaccepted+r.n, o.bytes+bytes
	if c.bytes > chunkBytes/2 || c.records >= chunkRecords {
		o.seal()
	}
}

func (o *outbox) seal() {
	if o.filling != nil {
		o.chunks, o.filling, o.sealed = append(o.chunks, o.filling), nil, o.sealed+1
	}
}

// after returns the first sealed chunk after this one that is not yet durable, or nil.
func (o *outbox) after(sequence uint64) *chunk {
	if index := max(sequence, o.durable) - o.durable; index < uint64(len(o.chunks)) {
		return o.chunks[index]
	}
	return nil
}

func (o *outbox) confirm(accepted, durable uint64) {
	for ; o.accepted < min(accepted, o.sealed); o.accepted++ {
		o.unaccepted -= o.chunks[o.accepted-o.durable].records
	}
	for ; o.durable < min(durable, o.accepted); o.durable++ {
		done := o.chunks[0]
		o.chunks[0] = nil
		o.bytes, o.chunks = o.bytes-done.bytes, o.chunks[1:]
		// A resend may still be on its way when the first copy is confirmed, and gRPC reads it in place.
		if done.sends <= 1 && len(o.spares) < maxSpares && done.bytes <= 2*chunkBytes {
			spare := make([][]byte, len(done.parts))
			for i, part := range done.parts {
				spare[i] = part[:0]
			}
			o.spares = append(o.spares, spare)
		}
	}
}

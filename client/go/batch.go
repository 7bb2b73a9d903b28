package replayring

import (
	"errors"
	"time"

	pb "replayring/v1"
)

// Handle names one record and never another. That of a padded record has the position -1.
type Handle struct {
	Stream   uint64
	Position int64
}

// Slice says where consecutive records of a batch came from.
type Slice struct {
	Stream string
	// First is the handle by whose priority the slice is drawn.
	First Handle
	// Length leaves out padding.
	Length int64
	Fresh  bool
	// Weight is the importance weight: 1 for a fresh slice, and in a view without priorities.
	Weight float32
	// Deliveries counts how often it has been served, this time included. It is 1 without a lease.
	Deliveries int64
}

// Batch is sampled slices, fresh ones first.
type Batch struct {
	Data TensorDict
	// Size is what the shapes in Data start with: [slices, L], or [episodes, longest]. For transitions,
	// and for slices or episodes that can differ in length and are not padded, it is [records], which
	// the lengths divide.
	Size   []int64
	Slices []Slice
	// MissingShards were away, and so have no part in it.
	MissingShards []int
	// With the fallback EPOCH: the epoch that it belongs to, counted from 1, and whether that is over.
	Epoch     uint64
	EndsEpoch bool
	// Receipt is empty unless the view has a lease. The client then renews that, whatever becomes of the
	// batch, until it is acknowledged or released.
	Receipt Receipt

	lease time.Duration
	// Nil without a lease.
	source *view
}

// Handles returns one for each record, in row-major order.
func (b *Batch) Handles() []Handle {
	handles := make([]Handle, 0, count(b.Size))
	for _, slice := range b.Slices {
		for i := range slice.Length {
			handles = append(handles, Handle{slice.First.Stream, slice.First.Position + i})
		}
		for i := slice.Length; len(b.Size) == 2 && i < b.Size[1]; i++ {
			handles = append(handles, Handle{slice.First.Stream, -1})
		}
	}
	return handles
}

// rowsIn is how much of the first dimension a slice takes.
func (b *Batch) rowsIn(slice Slice) int64 {
	if len(b.Size) == 1 {
		return slice.Length
	}
	return 1
}

func decodePart(reply []byte) (*part, error) {
	response, batch := &pb.SampleResponse{}, &Batch{}
	data, err := unseal(reply, response)
	if err == nil {
		batch.Data, batch.Size, err = decodeDict(response.Batch, data)
	}
	if err != nil {
		return nil, err
	}
	s, inconsistent := response.GetSlices(), malformed(errors.New("its slices do not match its data"))
	n := len(s.GetStarts())
	if (n == 0 && !s.GetEndsEpoch()) || len(s.Streams) != n || len(s.Lengths) != n || (len(s.Weights) != n && len(s.Weights) != 0) ||
		len(batch.Size) < 1 || len(batch.Size) > 2 {
		return nil, inconsistent
	}
	longest, total := batch.Size[len(batch.Size)-1], int64(0)
	for i, stream := range s.Streams {
		if int(stream) >= min(len(s.StreamNames), len(s.StreamIds)) || s.Lengths[i] < 1 || s.Lengths[i] > longest || longest > maxRecords {
			return nil, inconsistent
		}
		slice := Slice{s.StreamNames[stream], Handle{s.StreamIds[stream], s.Starts[i]}, s.Lengths[i], int64(i) < s.FreshCount, 1, 1}
		if len(s.Weights) > 0 {
			slice.Weight = s.Weights[i]
		}
		batch.Slices, total = append(batch.Slices, slice), total+batch.rowsIn(slice)
	}
	if total != batch.Size[0] || count(batch.Size) > maxRecords {
		return nil, inconsistent
	}
	if err := batch.adoptLease(s); err != nil {
		return nil, err
	}
	batch.Epoch, batch.EndsEpoch = s.Epoch, s.EndsEpoch
	return &part{Batch: batch, offer: response.Offer, hasSparePadding: s.SparePadding}, nil
}

package replayring

import (
	"context"
	"math"

	pb "replayring/v1"
)

// SampleOptions are the rarer arguments of Sample. The zero value is the usual sample.
type SampleOptions struct {
	// Keys selects leaves or whole nodes.
	Keys []*pb.Key
	// Peek leaves the fresh queue and the pacing alone.
	Peek bool
	// PadValue replaces the data of padded records.
	PadValue *float64
	// Beta overrides the table's priority_beta.
	Beta *float64
}

func (t *Table) sampleRequest(slices int, options SampleOptions) *pb.SampleRequest {
	sample := &pb.SampleRequest{Table: t.Name(), Slices: int64(slices), Keys: options.Keys, Fresh: new(!options.Peek), PriorityBeta: options.Beta}
	if pad := options.PadValue; pad != nil && *pad == math.Trunc(*pad) && math.Abs(*pad) < 1<<53 {
		sample.PadValue = &pb.SampleRequest_PadInt{PadInt: int64(*pad)}
	} else if pad != nil {
		sample.PadValue = &pb.SampleRequest_PadFloat{PadFloat: *pad}
	}
	return sample
}

// Sample returns fresh windows and then fallback slices. It waits until it can serve them all.
func (t *Table) Sample(ctx context.Context, slices int, options SampleOptions) (*Batch, error) {
	ctx, cancel := t.client.limit(ctx)
	defer cancel()
	sample := t.sampleRequest(slices, options)
	sealed, err := seal(sample)
	if err != nil {
		return nil, err
	}
	reply, isOnly, err := t.client.shards.callOnly(ctx, request{"Sample", sealed, 3})
	if !isOnly {
		return t.gatherer().sample(ctx, sample)
	}
	if err != nil {
		return nil, err
	}
	batch, _, err := decodeBatch(reply)
	return batch, err
}

// CanSample says whether Sample would be served now.
func (t *Table) CanSample(ctx context.Context, slices int, options SampleOptions) (bool, error) {
	ctx, cancel := t.client.limit(ctx)
	defer cancel()
	sample := t.sampleRequest(slices, options)
	call, err := canSampleRequest(sample, sample.Slices, nil)
	if err != nil {
		return false, err
	}
	reply, isOnly, err := t.client.shards.callOnly(ctx, call)
	if !isOnly {
		return t.gatherer().canSample(ctx, sample)
	}
	response := &pb.CanSampleResponse{}
	if err == nil {
		_, err = unseal(reply, response)
	}
	return response.CanSample, err
}

func canSampleRequest(sample *pb.SampleRequest, slices int64, seconds *float64) (request, error) {
	sealed, err := seal(&pb.CanSampleRequest{Table: sample.Table, Slices: slices, Fresh: sample.Fresh, TimeoutSeconds: seconds})
	return request{method: "CanSample", message: sealed}, err
}

package replayring

import (
	"context"
	"iter"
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
	// Beta overrides the view's priority_beta.
	Beta *float64
	// With the fallback NONE, Sample waits only for AtLeast slices, and returns up to those asked for.
	AtLeast int
	// NStep is for a view of transitions.
	NStep *NStep
	// MinVersion needs a view with a VersionKey. Units with a record below it are dropped as stale.
	// Over shards and without a Lease, Keys must not leave that key out.
	MinVersion *float64
}

// NStep turns each transition into one of up to N steps, which stop at a boundary, a gap or the
// stream's end. The reward is their discounted sum, and the next values and end flags are the last
// step's. The batch gains "gamma" (float32, Gamma to the power of the steps) and "steps_to_next_obs"
// (int64). By default, Gamma is 0.99 and RewardKey is Key("next", "reward").
type NStep = pb.NStep

func (v *view) sampleRequest(slices int, options SampleOptions) *pb.SampleRequest {
	sample := &pb.SampleRequest{Table: v.table, View: v.name, Slices: int64(slices), Keys: options.Keys, Fresh: new(!options.Peek), PriorityBeta: options.Beta, NStep: options.NStep,
		MinVersion: options.MinVersion, AcceptsRagged: true, AcceptsLease: true}
	if options.AtLeast != 0 {
		sample.AtLeast = new(int64(options.AtLeast))
	}
	if pad := options.PadValue; pad != nil && *pad == math.Trunc(*pad) && math.Abs(*pad) < 1<<53 {
		sample.PadValue = &pb.SampleRequest_PadInt{PadInt: int64(*pad)}
	} else if pad != nil {
		sample.PadValue = &pb.SampleRequest_PadFloat{PadFloat: *pad}
	}
	return sample
}

// Sample returns fresh windows and then fallback slices. It waits until it can serve them all.
func (v *view) Sample(ctx context.Context, slices int, options SampleOptions) (*Batch, error) {
	return v.draw(ctx, v.sampleRequest(slices, options))
}

func (v *view) draw(ctx context.Context, sample *pb.SampleRequest) (*Batch, error) {
	batch, err := v.fetch(ctx, sample)
	if err != nil {
		return nil, err
	}
	if len(batch.Receipt) > 0 {
		batch.source = v
		v.client.leases.hold(v.key(), batch.Receipt, batch.lease)
	}
	if sample.NStep != nil && len(batch.Slices) > 0 {
		if err = v.checkStepsAreNotStored(ctx, sample); err != nil {
			v.client.leases.discard(v.key(), batch.Receipt, true)
			return nil, err
		}
	}
	return batch, nil
}

func (v *view) fetch(ctx context.Context, sample *pb.SampleRequest) (*Batch, error) {
	ctx, cancel := v.client.limit(ctx)
	defer cancel()
	sealed, err := seal(sample)
	if err != nil {
		return nil, err
	}
	reply, isOnly, err := v.client.shards.callOnly(ctx, request{method: "Sample", message: sealed, timeoutField: 3})
	if !isOnly {
		if sample.MinVersion != nil && len(sample.Keys) > 0 && v.options.Load().Lease == nil {
			if _, err := versionKeyFor(ctx, v.client.shards, sample); err != nil {
				return nil, err
			}
		}
		return v.gatherer().sample(ctx, sample)
	}
	if err != nil {
		return nil, err
	}
	whole, err := decodePartFor(sample, reply)
	if err != nil {
		return nil, err
	}
	return whole.Batch, nil
}

// CanSample says whether Sample would be served now.
func (v *view) CanSample(ctx context.Context, slices int, options SampleOptions) (bool, error) {
	ctx, cancel := v.client.limit(ctx)
	defer cancel()
	sample := v.sampleRequest(slices, options)
	needed := sample.Slices
	if least := sample.AtLeast; least != nil && v.options.Load().Fallback == pb.Fallback_FALLBACK_NONE {
		needed = *least
	}
	call, err := requestOf("CanSample", offerRequest(sample, needed))
	if err != nil {
		return false, err
	}
	reply, isOnly, err := v.client.shards.callOnly(ctx, call)
	if !isOnly {
		return v.gatherer().canSample(ctx, sample)
	}
	response := &pb.CanSampleResponse{}
	if err == nil {
		_, err = unseal(reply, response)
	}
	return response.CanSample, err
}

// Epoch samples a view with the fallback EPOCH to the end of one epoch, and an error is its last
// value. A number of 0 means the current epoch, or the next if that is over. Learners that give the
// same number, counted from 1, share that epoch even if one comes late.
func (v *view) Epoch(ctx context.Context, slices int, number uint64, options SampleOptions) iter.Seq2[*Batch, error] {
	return func(yield func(*Batch, error) bool) {
		sample := v.sampleRequest(slices, options)
		if number != 0 {
			sample.Epoch = &number
		}
		if err := v.checkEpochs(ctx); err != nil {
			yield(nil, err)
			return
		}
		for {
			batch, err := v.draw(ctx, sample)
			if err == nil && batch.Epoch == 0 {
				err = invalid("the view has been altered, and no longer has epochs")
			}
			if err != nil {
				yield(nil, err)
				return
			}
			sample.Epoch = new(batch.Epoch)
			if isLast := batch.EndsEpoch; len(batch.Slices) == 0 || !yield(batch, nil) || isLast {
				return
			}
		}
	}
}

func (v *view) checkEpochs(ctx context.Context) error {
	hasEpochs := func() bool { return v.options.Load().Fallback == pb.Fallback_FALLBACK_EPOCH }
	if hasEpochs() {
		return nil
	}
	if err := v.Refresh(ctx); err != nil || hasEpochs() {
		return err
	}
	return invalid(`view %q of table %q has no epochs: its fallback is not "epoch"`, v.name, v.table)
}

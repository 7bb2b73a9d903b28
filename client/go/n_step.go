package replayring

// A daemon from before n-step returns passes over that field of a request, and serves single steps.
// These checks make that an error.

import (
	"context"
	"slices"

	pb "replayring/v1"
)

const stepsName = "steps_to_next_obs"

func nStepWasIgnored() error {
	return newError(nil, "", "the daemon is too old for n_step, and has sent single steps; upgrade it")
}

// decodePartFor refuses a batch without the key that n-step returns add.
func decodePartFor(sample *pb.SampleRequest, reply []byte) (*part, error) {
	p, err := decodePart(reply)
	if err == nil && sample.NStep != nil && len(p.Slices) > 0 && p.Data[stepsName] == nil {
		return nil, nStepWasIgnored()
	}
	return p, err
}

// checkStepsAreNotStored fails if the batch's "steps_to_next_obs" is a key of the records themselves.
// A daemon that knows n-step returns would have refused such a request.
func (v *view) checkStepsAreNotStored(ctx context.Context, sample *pb.SampleRequest) error {
	isSteps := func(key *pb.Key) bool { return slices.Equal(key.GetPath(), []string{stepsName}) }
	if v.storesNoSteps.Load() || (len(sample.Keys) > 0 && !slices.ContainsFunc(sample.Keys, isSteps)) {
		return nil
	}
	// The batch may have come at the last moment, and is not to be lost to the caller's deadline.
	info, err := v.describe(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	for _, l := range fullSchema(info.Schema, info.Options) {
		if isSteps(l.Key) {
			return nStepWasIgnored()
		}
	}
	v.storesNoSteps.Store(true)
	return nil
}

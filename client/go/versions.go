package replayring

import (
	"context"
	"math"
	"slices"

	pb "replayring/v1"
)

// versionKeyFor is empty if the view has none. It refuses a request whose leftovers would lack it.
func versionKeyFor(ctx context.Context, s *shards, sample *pb.SampleRequest) ([]string, error) {
	info, err := s.describeTable(ctx, sample.Table)
	if err != nil {
		return nil, err
	}
	options := optionsIn(info, sample.View)
	if options == nil {
		return nil, noSuchView(sample.Table, sample.View)
	}
	key := options.GetVersionKey().GetPath()
	selects := func(node *pb.Key) bool {
		return slices.Equal(node.GetPath(), key[:min(len(key), len(node.GetPath()))])
	}
	if options.Lease != nil || len(key) == 0 || len(sample.Keys) == 0 || slices.ContainsFunc(sample.Keys, selects) {
		return key, nil
	}
	return nil, invalid("over shards or a gateway, min_version must see the versions of the units that a call "+
		"has left over: include the version key in keys, or give view %q a lease", sample.View)
}

// addUnlessStale is for kept parts, which may have been drawn for a lower MinVersion. Those that cannot
// be judged stay kept, and the shards give the error for a NaN or for a view without a version key.
func (a *attempt) addUnlessStale(ctx context.Context, kept []*part) error {
	key, err := versionKeyFor(ctx, a.owner.shards, a.request)
	least := a.request.GetMinVersion()
	for _, p := range kept {
		if versions := realNumbers(p.Data.At(key...)); versions != nil && !math.IsNaN(least) {
			a.parts = append(a.parts, p.withoutStale(versions, least)...)
		} else {
			a.owner.keep(a.kind, p)
		}
	}
	return err
}

// withoutStale returns the runs of its remaining slices that have no record below the least version.
func (p *part) withoutStale(versions []float64, least float64) (runs []*part) {
	var run *part
	row, recordsInRow := p.row, count(p.Size[1:])
	for i := p.taken; i < len(p.Slices); i++ {
		own := versions[row*recordsInRow:][:p.Slices[i].Length]
		if slices.ContainsFunc(own, func(version float64) bool { return version < least }) {
			run = nil
		} else {
			if run == nil {
				run = new(*p)
				run.Batch, run.taken, run.row = new(*p.Batch), i, row
				runs = append(runs, run)
			}
			run.Slices = p.Slices[:i+1]
		}
		row += p.rowsIn(p.Slices[i])
	}
	return runs
}

// realNumbers is nil for a tensor of anything else.
func realNumbers(t Tensor) []float64 {
	switch t.DType {
	case dtypeOf[bool]():
		return converted[uint8](Tensor{DType: dtypeOf[uint8](), Shape: t.Shape, Data: t.Data})
	case dtypeOf[int8]():
		return converted[int8](t)
	case dtypeOf[int16]():
		return converted[int16](t)
	case dtypeOf[int32]():
		return converted[int32](t)
	case dtypeOf[int64]():
		return converted[int64](t)
	case dtypeOf[uint8]():
		return converted[uint8](t)
	case dtypeOf[uint16]():
		return converted[uint16](t)
	case dtypeOf[uint32]():
		return converted[uint32](t)
	case dtypeOf[uint64]():
		return converted[uint64](t)
	case dtypeOf[float32]():
		return converted[float32](t)
	case dtypeOf[float64]():
		return converted[float64](t)
	case dtypeOf[Float16]():
		return convertedBy(t, Float16.value)
	case dtypeOf[BFloat16]():
		return convertedBy(t, func(bits BFloat16) float64 { return float64(math.Float32frombits(uint32(bits) << 16)) })
	}
	return nil
}

func converted[T int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64](t Tensor) []float64 {
	return convertedBy(t, func(value T) float64 { return float64(value) })
}

func convertedBy[T Element](t Tensor, convert func(T) float64) (numbers []float64) {
	// A reply's tensors have been checked.
	values, _ := Values[T](t)
	for _, value := range values {
		numbers = append(numbers, convert(value))
	}
	return numbers
}

func (bits Float16) value() float64 {
	sign, exponent, fraction := 1-2*int(bits>>15), int(bits>>10&31), int(bits&1023)
	switch {
	case exponent == 0:
		return math.Ldexp(float64(sign*fraction), -24)
	case exponent < 31:
		return math.Ldexp(float64(sign*(1024+fraction)), exponent-25)
	case fraction == 0:
		return math.Inf(sign)
	}
	return math.NaN()
}

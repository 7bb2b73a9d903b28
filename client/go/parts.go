package replayring

import (
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"

	pb "replayring/v1"
)

// part is a shard's reply. Slices are taken from its front, so the fresh ones go first.
type part struct {
	*Batch
	offer *pb.Offer
	taken int
	// Where the next slice starts.
	row int64
}

func (p *part) left() int { return len(p.Slices) - p.taken }

// rowLayout is what batches must share to be joined: the shape of a slice, and each leaf's key,
// dtype and shape.
func (p *part) rowLayout() []any {
	layout := []any{p.Size[1:]}
	_ = p.Data.visit(nil, func(key []string, entry Entry) error {
		if tensor, isLeaf := entry.(Tensor); isLeaf {
			layout = append(layout, key, tensor.DType, tensor.Shape[1:])
		}
		return nil
	})
	return layout
}

type pick struct {
	span
	slice Slice
}

// join takes fresh slices first, and the others in a random order. The parts must have enough.
func join(parts []*part, wanted int, smallestWeight, beta float64, random *rand.Rand) (*Batch, error) {
	layout := parts[0].rowLayout()
	if slices.ContainsFunc(parts[1:], func(p *part) bool { return !reflect.DeepEqual(p.rowLayout(), layout) }) {
		return nil, malformed(errors.New("the shards' parts of a batch have different leaves"))
	}
	var picks []pick
	take := func(onlyFresh bool) {
		for source, p := range parts {
			for len(picks) < wanted && p.left() > 0 && (!onlyFresh || p.Slices[p.taken].Fresh) {
				slice := p.Slices[p.taken]
				// A shard scales weights by its own smallest priority, and one table by the smallest of all.
				if own := p.offer.GetSmallestWeight(); !slice.Fresh && own > smallestWeight {
					slice.Weight *= float32(math.Pow(smallestWeight/own, beta))
				}
				picks = append(picks, pick{span{source, p.row, p.rowsIn(slice)}, slice})
				p.taken, p.row = p.taken+1, p.row+p.rowsIn(slice)
			}
		}
	}
	take(true)
	fresh := len(picks)
	take(false)
	fallback := picks[fresh:]
	random.Shuffle(len(fallback), func(i, j int) { fallback[i], fallback[j] = fallback[j], fallback[i] })

	batch := &Batch{Data: TensorDict{}, Size: slices.Clone(parts[0].Size)}
	batch.Size[0] = 0
	spans := make([]span, len(picks))
	for i, p := range picks {
		spans[i], batch.Slices = p.span, append(batch.Slices, p.slice)
		batch.Size[0] += p.n
	}
	return batch, parts[0].Data.visit(nil, func(key []string, entry Entry) error {
		if _, isLeaf := entry.(Tensor); !isLeaf {
			return batch.Data.set(key, TensorDict{})
		}
		sources := make([]rows, len(parts))
		for i, p := range parts {
			sources[i] = rowsOf(p.Data.At(key...), 1)
		}
		return batch.Data.set(key, gather(sources, spans))
	})
}

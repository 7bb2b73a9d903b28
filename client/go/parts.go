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
	// Its slices are padded episodes, with one more column than the longest needs.
	hasSparePadding bool
	taken           int
	// Where the next slice starts.
	row int64
}

func (p *part) left() int { return len(p.Slices) - p.taken }

// rowLayout is what batches must share to be joined: the shape of a row, and each leaf's key, dtype
// and shape. So many leading dimensions count rows.
func (p *part) rowLayout(leading int) []any {
	layout := []any{p.Size[leading:]}
	_ = p.Data.visit(nil, func(key []string, entry Entry) error {
		if tensor, isLeaf := entry.(Tensor); isLeaf {
			layout = append(layout, key, tensor.DType, tensor.Shape[leading:], tensor.Ragged)
		}
		return nil
	})
	return layout
}

func (p *part) lacksSparePadding() bool {
	return !p.hasSparePadding || len(p.Size) != 2 || slices.ContainsFunc(p.Slices, func(slice Slice) bool { return slice.Length == p.Size[1] })
}

type pick struct {
	span
	slice Slice
}

type joinOptions struct {
	slices int
	// Of all shards, and the exponent of the importance weights.
	smallestWeight, beta float64
}

// take picks fresh slices first, and the others in a random order.
func take(parts []*part, how joinOptions, random *rand.Rand) []pick {
	var picks []pick
	takeSome := func(onlyFresh bool) {
		for source, p := range parts {
			for len(picks) < how.slices && p.left() > 0 && (!onlyFresh || p.Slices[p.taken].Fresh) {
				slice := p.Slices[p.taken]
				// A shard scales weights by its own smallest priority, and one table by the smallest of all.
				if own := p.offer.GetSmallestWeight(); !slice.Fresh && own > how.smallestWeight {
					slice.Weight *= float32(math.Pow(how.smallestWeight/own, how.beta))
				}
				picks = append(picks, pick{span{source, p.row, p.rowsIn(slice)}, slice})
				p.taken, p.row = p.taken+1, p.row+p.rowsIn(slice)
			}
		}
	}
	takeSome(true)
	fresh := len(picks)
	takeSome(false)
	fallback := picks[fresh:]
	random.Shuffle(len(fallback), func(i, j int) { fallback[i], fallback[j] = fallback[j], fallback[i] })
	return picks
}

// widened takes spans of padded episodes, and returns spans of records that cut or pad each to the width.
func widened(parts []*part, episodes []span, width int64) (records []span) {
	for _, episode := range episodes {
		own := parts[episode.source].Size[1]
		records = append(records, span{episode.source, episode.first * own, min(own, width)})
		for range width - own {
			records = append(records, span{episode.source, (episode.first+1)*own - 1, 1})
		}
	}
	return records
}

// checkPaddedSize is needed since one long episode widens the others, far beyond their parts.
func checkPaddedSize(model *part, records int64) error {
	leaves, err := model.Data.leaves(model.Size)
	var recordBytes int64
	for _, l := range leaves {
		recordBytes += count(l.tensor.Shape[2:]) * itemSizes[l.tensor.DType]
	}
	if records > maxRecords || recordBytes > maxBatchBytes/records {
		return newError(ErrInvalidArgument, "TOO_LARGE", "the padded batch would have %d records of %d bytes; the limits are %d records and %d bytes in all",
			records, recordBytes, maxRecords, maxBatchBytes)
	}
	return malformed(err)
}

// join makes a batch of as many slices as are wanted, or as the parts have, which is at least one.
func join(parts []*part, how joinOptions, random *rand.Rand) (*Batch, error) {
	leading, padsEpisodes := 1, slices.ContainsFunc(parts, func(p *part) bool { return p.hasSparePadding })
	if padsEpisodes {
		if leading = 2; slices.ContainsFunc(parts, (*part).lacksSparePadding) {
			return nil, malformed(errors.New("a shard's padded episodes have no spare column"))
		}
	}
	layout := parts[0].rowLayout(leading)
	if slices.ContainsFunc(parts[1:], func(p *part) bool { return !reflect.DeepEqual(p.rowLayout(leading), layout) }) {
		return nil, malformed(errors.New("the shards' parts of a batch have different leaves"))
	}
	batch := &Batch{Data: TensorDict{}, Size: slices.Clone(parts[0].Size)}
	batch.Size[0] = 0
	var spans []span
	var longest int64
	for _, p := range take(parts, how, random) {
		spans, batch.Slices = append(spans, p.span), append(batch.Slices, p.slice)
		batch.Size[0], longest = batch.Size[0]+p.n, max(longest, p.slice.Length)
	}
	for _, p := range parts {
		if p.isLeased() && p.left() > 0 {
			return nil, malformed(errors.New("a shard has leased more than it was asked for"))
		}
		batch.Receipt, batch.lease = append(batch.Receipt, p.Receipt...), max(batch.lease, p.lease)
	}
	if padsEpisodes {
		batch.Size[1] = longest
		if err := checkPaddedSize(parts[0], count(batch.Size)); err != nil {
			return nil, err
		}
		spans = widened(parts, spans, longest)
	}
	return batch, parts[0].Data.visit(nil, func(key []string, entry Entry) error {
		if _, isLeaf := entry.(Tensor); !isLeaf {
			return batch.Data.set(key, TensorDict{})
		}
		sources := make([]rows, len(parts))
		for i, p := range parts {
			sources[i] = rowsOf(p.Data.At(key...), leading)
		}
		joined := gather(sources, spans)
		joined.Shape = slices.Concat(batch.Size[:leading], joined.Shape[1:])
		return batch.Data.set(key, joined)
	})
}

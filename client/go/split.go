package replayring

import (
	"math"
	"slices"
	"sort"

	pb "replayring/v1"
)

type share struct{ slices, maxFresh int64 }

type demand struct {
	slices int64
	fresh  bool
	// Without a fallback, this many will do.
	atLeast int64
	// Unless it is nil, slices are drawn from it without replacement, and fewer will do if they are its last.
	epoch *uint64
}

// split says how many slices of a batch each shard gives, or nil if they have too few.
// tests/vectors/split.json pins it for all clients.
func split(offers []*pb.Offer, asked demand, uniform func() float64) []share {
	if asked.epoch != nil {
		return splitEpoch(offers, asked, uniform)
	}
	wanted, fresh := asked.slices, asked.fresh
	isPaced := fresh && slices.ContainsFunc(offers, func(offer *pb.Offer) bool { return offer.Allowance != nil })
	shares, edges := make([]share, len(offers)), make([]float64, len(offers))
	var queued int64
	var total float64
	for i, offer := range offers {
		switch {
		case fresh && offer.HeldBack:
		case isPaced && offer.FallbackWeight > 0:
			total += offer.GetAllowance()
		case fresh && !isPaced:
			shares[i] = share{offer.FreshQueued, offer.FreshQueued}
			queued += offer.FreshQueued
			fallthrough
		default:
			total += offer.FallbackWeight
		}
		edges[i] = total
	}
	if queued >= wanted {
		return shareQueues(shares, queued, wanted, uniform())
	}
	if !(total > 0) {
		if queued >= asked.atLeast {
			return shares
		}
		return nil
	}
	for range wanted - queued {
		// Rounding must not reach past the last positive weight.
		target := min(uniform()*total, math.Nextafter(total, 0))
		drawn := &shares[sort.Search(len(edges), func(i int) bool { return edges[i] > target })]
		if drawn.slices++; isPaced {
			drawn.maxFresh++
		}
	}
	return shares
}

// shareQueues cuts shares of queued fresh windows down to those wanted: in proportion, rounded up or
// down by a random offset. None gets more than it has.
func shareQueues(shares []share, queued, wanted int64, uniform float64) []share {
	offset := int64(uniform * float64(queued))
	for i := range shares {
		offset += wanted * shares[i].slices
		shares[i], offset = share{offset / queued, offset / queued}, offset%queued
	}
	return shares
}

// unitsLeft is what a shard has yet to serve of an epoch: all its units, if it has not begun that.
func unitsLeft(offer *pb.Offer, epoch uint64) int64 {
	switch {
	case offer.GetEpoch() < epoch:
		return int64(offer.FallbackWeight)
	case offer.GetEpoch() == epoch:
		return offer.EpochLeft
	}
	return 0
}

func splitEpoch(offers []*pb.Offer, asked demand, uniform func() float64) []share {
	shares, left := make([]share, len(offers)), make([]int64, len(offers))
	var queued, total int64
	isAnyHeldBack := false
	for i, offer := range offers {
		switch units := unitsLeft(offer, *asked.epoch); {
		case units <= 0:
			// A shard whose part of the epoch is over serves no fresh window in it either.
		case asked.fresh && offer.HeldBack:
			isAnyHeldBack = true
		case asked.fresh:
			shares[i] = share{offer.FreshQueued, offer.FreshQueued}
			queued += offer.FreshQueued
			fallthrough
		default:
			left[i], total = units, total+units
		}
	}
	switch {
	case queued >= asked.slices:
		return shareQueues(shares, queued, asked.slices, uniform())
	case total <= 0 || (queued+total < asked.slices && isAnyHeldBack):
		// Only an epoch's last batch may be short.
		return nil
	case queued+total <= asked.slices:
		for i := range shares {
			shares[i].slices += left[i]
		}
		return shares
	}
	for drawn := queued; drawn < asked.slices; drawn, total = drawn+1, total-1 {
		unit, shard := min(int64(uniform()*float64(total)), total-1), 0
		for ; unit >= left[shard]; shard++ {
			unit -= left[shard]
		}
		left[shard]--
		shares[shard].slices++
	}
	return shares
}

package replayring

// A part with a lease goes whole into the batch of its own call, or back to its shard.

import (
	"bytes"
	"slices"
)

func (p *part) isLeased() bool { return len(p.Receipt) > 0 }

// holdLeases starts to renew the leases of new parts, since the other shards may be slow.
func (a *attempt) holdLeases() {
	for _, p := range a.parts {
		if p.isLeased() && !slices.Contains(a.leased, p) {
			a.leased = append(a.leased, p)
			a.owner.leases.hold(a.owner.view, p.Receipt, p.lease)
		}
	}
}

// handOver leaves the batch's leases to the batch, so that giveBack does not release them.
func (a *attempt) handOver(batch *Batch) {
	a.leased = slices.DeleteFunc(a.leased, func(p *part) bool { return bytes.Contains(batch.Receipt, p.Receipt) })
}

// giveBack releases the leased parts. It also runs before each wait, or
// two learners could each hold what the other lacks.
func (a *attempt) giveBack() {
	if len(a.leased) > 0 {
		var receipt Receipt
		for _, p := range a.leased {
			receipt = append(receipt, p.Receipt...)
		}
		a.owner.leases.discard(a.owner.view, receipt, true)
		a.owner.expire()
	}
	a.leased, a.parts = nil, slices.DeleteFunc(a.parts, (*part).isLeased)
}

func (g *gatherer) takeLate(kind string, late *part) {
	if late.isLeased() {
		g.leases.discard(g.view, late.Receipt, true)
	} else {
		g.keep(kind, late)
	}
}

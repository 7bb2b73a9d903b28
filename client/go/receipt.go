package replayring

// Receipts, and the calls that end their leases.

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	pb "replayring/v1"
)

// Receipt names the leases of a batch. Any process may use it, and those of one view may be joined.
type Receipt []byte

const ticketBytes, maxTickets = 24, 1 << 16

// ticket names one lease of one shard.
type ticket [ticketBytes]byte

func (t ticket) shard() int { return int(binary.LittleEndian.Uint16(t[:])) }

// tickets needs a receipt of whole tickets.
func (r Receipt) tickets() (tickets []ticket) {
	for one := range slices.Chunk(r, ticketBytes) {
		tickets = append(tickets, ticket(one))
	}
	return tickets
}

func (r Receipt) byShard() map[int]Receipt {
	shares := map[int]Receipt{}
	for _, t := range r.tickets() {
		shares[t.shard()] = append(shares[t.shard()], t[:]...)
	}
	return shares
}

func (r Receipt) check() error {
	if len(r)%ticketBytes != 0 {
		return invalid("the receipt is damaged: it has %d bytes, and a ticket has %d", len(r), ticketBytes)
	}
	return nil
}

// leaseOf returns 0 unless the seconds are the length of a lease.
func leaseOf(seconds float64) time.Duration {
	if !(seconds > 0) {
		return 0
	}
	return time.Duration(math.Ceil(min(seconds, 1e9) * float64(time.Second)))
}

// adoptLease takes the reply's lease, once the batch has its slices.
func (b *Batch) adoptLease(s *pb.Slices) error {
	if len(s.Receipt) == 0 {
		return nil
	}
	b.Receipt, b.lease = s.Receipt, leaseOf(s.LeaseSeconds)
	if b.Receipt.check() != nil || b.lease == 0 || len(b.Slices) == 0 || len(s.Deliveries) != len(b.Slices) || slices.Min(s.Deliveries) < 1 {
		return malformed(errors.New("its lease does not match its slices"))
	}
	for i, deliveries := range s.Deliveries {
		b.Slices[i].Deliveries = deliveries
	}
	return nil
}

// Ack applies the patch, if there is one, and finishes the batch's units, as one durable event on each
// shard. The patch's tensors start with the batch's Size. It returns what View.Ack does.
func (b *Batch) Ack(ctx context.Context, patch TensorDict) (finished bool, err error) {
	if b.source == nil {
		return false, invalid("there is nothing to ack: the batch's view has no lease")
	}
	leaves, err := patch.leaves(b.Size)
	if err != nil {
		return false, err
	}
	var data payload
	ack := &pb.AcknowledgeRequest{}
	if len(leaves) > 0 {
		ack.Handles, ack.Patch = data.add(pairsOf(b.Handles())), &pb.Layout{}
	}
	for _, l := range leaves {
		l.tensor.Shape = slices.Concat([]int64{count(b.Size)}, l.tensor.Shape[len(b.Size):])
		ack.Patch.Leaves = append(ack.Patch.Leaves, &pb.Layout_Leaf{Key: Key(l.key...), Tensor: data.add(l.tensor)})
	}
	return b.source.acknowledge(ctx, b.Receipt, ack, data)
}

// Release puts the batch's units back at the front of the queue.
func (b *Batch) Release(ctx context.Context) error {
	if b.source == nil {
		return invalid("there is nothing to release: the batch's view has no lease")
	}
	return b.source.Release(ctx, b.Receipt)
}

// Ack finishes the units of a receipt, durably, and may be repeated. It is false if a lease has run out,
// was released, or is from before a crash of the daemon: those units are served again.
func (v *view) Ack(ctx context.Context, receipt Receipt) (finished bool, err error) {
	return v.acknowledge(ctx, receipt, &pb.AcknowledgeRequest{}, nil)
}

func (v *view) acknowledge(ctx context.Context, receipt Receipt, ack *pb.AcknowledgeRequest, data payload) (bool, error) {
	ack.Table, ack.View = v.table, v.name
	answers, err := v.settle(ctx, "Acknowledge", receipt, data, func(own Receipt) proto.Message {
		ack.Receipt = own
		return ack
	})
	finished := err == nil && len(answers.lacking) == 0
	for _, reply := range answers.found {
		response := &pb.AcknowledgeResponse{}
		if err == nil {
			_, err = unseal(reply, response)
		}
		finished = finished && response.Finished
	}
	// After an error the leases are kept up, so that the call can be repeated.
	if err == nil {
		v.client.leases.forget(v.key(), receipt)
	}
	return finished && err == nil, err
}

// Release puts the units of a receipt back at the front of the queue. Even if it fails, this client
// no longer renews their leases.
func (v *view) Release(ctx context.Context, receipt Receipt) error {
	if err := receipt.check(); err != nil {
		return err
	}
	v.client.leases.forget(v.key(), receipt)
	answers, err := v.settle(ctx, "Release", receipt, nil, func(own Receipt) proto.Message {
		return &pb.ReleaseRequest{Table: v.table, View: v.name, Receipt: own}
	})
	for _, reply := range answers.found {
		if err == nil {
			_, err = unseal(reply, &pb.ReleaseResponse{})
		}
	}
	return err
}

// settle calls each shard that has tickets in the receipt, and waits for those that are away.
func (v *view) settle(ctx context.Context, method string, receipt Receipt, data payload, header func(own Receipt) proto.Message) (answers replies, err error) {
	if err = receipt.check(); err != nil || len(receipt) == 0 {
		return answers, err
	}
	ctx, cancel := v.client.limit(ctx)
	defer cancel()
	defer v.noteChange()
	all, messages := v.client.shards, map[int]message{}
	for shard, own := range receipt.byShard() {
		if messages[shard], err = seal(header(own), data); err != nil {
			return answers, err
		}
	}
	if last := slices.Max(inOrder(messages)); last >= len(all.connections()) {
		if _, err = all.refresh(ctx); err != nil {
			return answers, err
		}
		if last >= len(all.connections()) {
			return answers, invalid("the receipt is damaged, or of other daemons: there is no shard %d", last)
		}
	}
	answers, err = all.ask(ctx, request{method: method}, func(shard int) message { return messages[shard] }, needAll)
	if err == nil && answers.notFound() != nil {
		// It fails, unless these shards have only been emptied.
		err = all.mendView(ctx, v.table, v.name)
	}
	return answers, err
}

package replayring

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	pb "replayring/v1"
)

const (
	// A long lease is renewed this often too, since it may have been altered to a short one.
	longestRenewalPause = 5 * time.Second
	renewalRetryPause   = 100 * time.Millisecond
)

// lessor is a view on one shard. Each has a goroutine, so that one that is away delays no other.
type lessor struct {
	viewKey
	shard int
}

type holding struct {
	tickets map[ticket]bool
	lease   time.Duration
	due     time.Time
	alarm   *time.Timer
	stop    context.CancelFunc
}

// renewBy brings the next renewal forward, if need be.
func (h *holding) renewBy(due time.Time) {
	if h.due.IsZero() || due.Before(h.due) {
		h.due = due
		h.alarm.Reset(time.Until(due))
	}
}

func (h *holding) receipt() (receipt Receipt) {
	for t := range h.tickets {
		receipt = append(receipt, t[:]...)
	}
	return receipt
}

func renewalPause(lease time.Duration) time.Duration {
	return min(max(lease/3, time.Millisecond), longestRenewalPause)
}

// leases are those that a client holds. It renews them until they end.
type leases struct {
	shards *shards

	mutex sync.Mutex
	held  map[lessor]*holding
}

func (l *leases) hold(view viewKey, receipt Receipt, lease time.Duration) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, t := range receipt.tickets() {
		from := lessor{view, t.shard()}
		h := l.held[from]
		if h == nil {
			ctx, stop := context.WithCancel(context.Background())
			h = &holding{tickets: map[ticket]bool{}, alarm: time.NewTimer(longestRenewalPause), stop: stop}
			l.held[from] = h
			go l.keepUp(ctx, from, h)
		}
		h.tickets[t], h.lease = true, lease
		h.renewBy(time.Now().Add(renewalPause(lease)))
	}
}

func (l *leases) forget(view viewKey, receipt Receipt) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, t := range receipt.tickets() {
		if h := l.held[lessor{view, t.shard()}]; h != nil {
			delete(h.tickets, t)
		}
	}
}

// keepUp ends once a renewal is due and nothing is held.
func (l *leases) keepUp(ctx context.Context, from lessor, h *holding) {
	defer h.stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-h.alarm.C:
		}
		l.mutex.Lock()
		receipt, lease, started := h.receipt(), h.lease, time.Now()
		if h.due = (time.Time{}); len(receipt) == 0 && l.held[from] == h {
			delete(l.held, from)
		}
		l.mutex.Unlock()
		if len(receipt) == 0 {
			return
		}
		pause := longestRenewalPause
		for some := range slices.Chunk(receipt, maxTickets*ticketBytes) {
			if renewed := l.renew(ctx, from, some); renewed > 0 {
				pause = min(pause, renewalPause(renewed))
			} else {
				pause = min(pause, renewalPause(lease), renewalRetryPause)
			}
		}
		l.mutex.Lock()
		h.renewBy(started.Add(pause))
		l.mutex.Unlock()
	}
}

// renew returns for how long the leases now hold, or 0 if that is not known.
func (l *leases) renew(ctx context.Context, from lessor, receipt Receipt) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	response := &pb.RenewResponse{}
	call, err := requestOf("Renew", &pb.RenewRequest{Table: from.table, View: from.view, Receipt: receipt})
	if err == nil {
		_, err = l.shards.call(ctx, from.shard, call, response)
	}
	if errors.Is(err, ErrNotFound) || errors.Is(err, ErrInvalidArgument) {
		// The view is gone, or gives no more leases.
		l.forget(from.viewKey, receipt)
	}
	if err != nil || len(response.Ended)%ticketBytes != 0 {
		return 0
	}
	l.forget(from.viewKey, response.Ended)
	return leaseOf(response.LeaseSeconds)
}

// discard releases leases that nobody has a use for. It tries once, since they run out anyway.
func (l *leases) discard(view viewKey, receipt Receipt, unseen bool) {
	l.forget(view, receipt)
	once, cancel := context.WithTimeout(context.Background(), 0)
	defer cancel()
	var calls sync.WaitGroup
	for shard, own := range receipt.byShard() {
		calls.Go(func() {
			for some := range slices.Chunk(own, maxTickets*ticketBytes) {
				if call, err := requestOf("Release", &pb.ReleaseRequest{Table: view.table, View: view.view, Receipt: some, Unseen: unseen}); err == nil {
					_, _ = l.shards.call(once, shard, call, &pb.ReleaseResponse{})
				}
			}
		})
	}
	calls.Wait()
}

// discardAll also ends the goroutines.
func (l *leases) discardAll() {
	var calls sync.WaitGroup
	l.mutex.Lock()
	for from, h := range l.held {
		h.stop()
		receipt := h.receipt()
		calls.Go(func() { l.discard(from.viewKey, receipt, false) })
	}
	clear(l.held)
	l.mutex.Unlock()
	calls.Wait()
}

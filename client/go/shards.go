package replayring

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	pb "replayring/v1"
)

// need is how many shards must answer for a call to go on without those that are away.
type need int

const (
	needNone need = iota
	// An answer of NOT_FOUND does not count.
	needOne
	needAll
)

// replies has, by shard, the replies, the errors of NOT_FOUND, and the shards that gave neither.
type replies struct {
	found   map[int][]byte
	lacking map[int]error
	away    []int
}

func inOrder[V any](byShard map[int]V) []int { return slices.Sorted(maps.Keys(byShard)) }

func lowest[V any](byShard map[int]V) (value V) {
	if len(byShard) > 0 {
		value = byShard[inOrder(byShard)[0]]
	}
	return value
}

// notFound is nil unless no shard had any other answer.
func (r replies) notFound() error {
	if len(r.found) > 0 {
		return nil
	}
	return lowest(r.lacking)
}

// shards has a connection to each. A single address counts as the only shard until its daemon lists more.
type shards struct {
	given []string
	tls   *tls.Config
	token *token

	mutex       sync.Mutex
	current     []*connection
	refreshedAt time.Time
}

func (s *shards) connections() []*connection {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.current
}

func (s *shards) adopt(addresses []string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	known := slices.Clone(s.current)
	s.current = make([]*connection, len(addresses))
	for i, address := range addresses {
		// Behind a gateway, all have one address.
		if at := slices.IndexFunc(known, func(c *connection) bool { return c.address == address }); at >= 0 {
			s.current[i] = known[at]
			known = slices.Delete(known, at, at+1)
		} else {
			s.current[i] = &connection{address: address, tls: s.tls, token: s.token}
		}
		s.current[i].place(i, len(addresses))
	}
	for _, c := range known {
		c.retire()
	}
}

func (s *shards) at(shard int) (*connection, error) {
	if all := s.connections(); shard >= 0 && shard < len(all) {
		return all[shard], nil
	}
	return nil, newError(ErrNotFound, "NO_SHARD", "there is no shard %d: it was removed, or never listed", shard)
}

// countOf is the number of shards according to this shard's description.
func (s *shards) countOf(shard *pb.DescribeShardResponse) int {
	if len(shard.GetAddresses()) > 0 {
		return len(shard.Addresses)
	}
	return len(s.given)
}

// refresh takes the longest list of any shard that answers.
func (s *shards) refresh(ctx context.Context) (map[int]*pb.DescribeShardResponse, error) {
	s.mutex.Lock()
	s.refreshedAt = time.Now()
	s.mutex.Unlock()
	described, _, err := askAll[pb.DescribeShardResponse](ctx, s, "DescribeShard", &pb.DescribeShardRequest{}, needOne)
	if err != nil {
		return nil, err
	}
	longest := described[slices.MaxFunc(inOrder(described), func(a, b int) int { return s.countOf(described[a]) - s.countOf(described[b]) })]
	addresses := make([]string, s.countOf(longest))
	copy(addresses, longest.Addresses)
	// A list of the user's own may hold names under which only this client reaches the shards.
	if len(addresses) == 1 || longest.Gateway {
		addresses = slices.Repeat([]string{s.connections()[0].address}, len(addresses))
	} else if len(s.given) > 1 {
		copy(addresses, s.given)
	}
	s.adopt(addresses)
	return described, nil
}

// reconsider is for a shard that is away: it may have been removed, or have a new address.
func (s *shards) reconsider(ctx context.Context) {
	s.mutex.Lock()
	isDue := len(s.current) > 1 && time.Since(s.refreshedAt) > time.Second
	s.mutex.Unlock()
	if isDue {
		once, cancel := context.WithTimeout(ctx, 0)
		defer cancel()
		_, _ = s.refresh(once)
	}
}

// call parses the reply of one shard into response, and returns its data.
func (s *shards) call(ctx context.Context, shard int, r request, response proto.Message) ([]byte, error) {
	for {
		c, err := s.at(shard)
		if err != nil {
			return nil, err
		}
		reply, err := c.call(ctx, r)
		if err == nil {
			return unseal(reply, response)
		}
		if err = s.refreshIfChanged(ctx, err); err != nil {
			return nil, err
		}
	}
}

func (s *shards) refreshIfChanged(ctx context.Context, err error) error {
	if reasonOf(err) == shardsChanged {
		_, err = s.refresh(ctx)
	}
	return err
}

// callOnly returns the reply of the only shard, unless there are, or turn out to be, several.
func (s *shards) callOnly(ctx context.Context, r request) (reply []byte, isOnly bool, err error) {
	for all := s.connections(); len(all) == 1; all = s.connections() {
		if reply, err = all[0].call(ctx, r); err == nil {
			return reply, true, nil
		}
		if err = s.refreshIfChanged(ctx, err); err != nil {
			return nil, true, err
		}
	}
	return nil, false, nil
}

// ask calls at once the shards for which there is a message. An error but NOT_FOUND ends it.
func (s *shards) ask(ctx context.Context, r request, messageFor func(shard int) message, wanted need) (replies, error) {
	b := broadcast{shards: s, request: r, messageFor: messageFor, need: wanted, calls: newFanOut(),
		replies: replies{found: map[int][]byte{}, lacking: map[int]error{}}}
	if r.message = messageFor(0); r.message != nil {
		switch reply, isOnly, err := s.callOnly(ctx, r); {
		case errors.Is(err, ErrNotFound):
			b.lacking[0] = err
			return b.replies, nil
		case isOnly:
			b.found[0] = reply
			return b.replies, err
		}
	}
	err := b.run(ctx)
	if wanted == needAll {
		b.calls.abort()
	} else {
		b.calls.leave(nil)
	}
	if len(b.away) > 0 {
		b.reconsider(ctx)
	}
	return b.replies, err
}

func (s *shards) askSame(ctx context.Context, method string, header proto.Message, wanted need) (replies, error) {
	sealed, err := seal(header)
	if err != nil {
		return replies{}, err
	}
	return s.ask(ctx, request{method: method}, func(int) message { return sealed }, wanted)
}

// askAll parses the answers, of which there must be one besides NOT_FOUND.
func askAll[R any, P interface {
	*R
	proto.Message
}](ctx context.Context, s *shards, method string, header proto.Message, wanted need) (map[int]P, replies, error) {
	answers, err := s.askSame(ctx, method, header, wanted)
	if err == nil {
		err = answers.notFound()
	}
	parsed := map[int]P{}
	for shard, reply := range answers.found {
		if parsed[shard] = new(R); err == nil {
			_, err = unseal(reply, parsed[shard])
		}
	}
	return parsed, answers, err
}

// command is for a change on all shards. None begins until all are there, and one must find it.
func (s *shards) command(ctx context.Context, r request, header proto.Message) (err error) {
	if r.message, err = seal(header); err != nil {
		return err
	}
	if _, isOnly, err := s.callOnly(ctx, r); isOnly {
		return err
	}
	if _, err = s.askSame(ctx, "ListTables", &pb.ListTablesRequest{}, needAll); err != nil {
		return err
	}
	answers, err := s.ask(ctx, r, func(int) message { return r.message }, needAll)
	if err != nil {
		return err
	}
	return answers.notFound()
}

package replayring

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "replayring/v1"
)

// sender keeps a Write call to one shard open: it sends its outbox, reconnects and resends.
type sender struct {
	shards *shards
	shard  int
	// Its part of the writer's limits.
	share  float64
	linger time.Duration
	stop   context.CancelFunc

	mutex sync.Mutex
	// Closed and replaced whenever something changes.
	changed chan struct{}
	outbox
	open       *pb.WriteRequest_Open
	required   *pb.Layout
	info       *pb.TableInfo
	persistent bool
	// Someone waits for the chunks up to this one to be durable.
	hurried uint64
	due     time.Time
	// Why the chunks are not moving, and an error that ends the writer.
	obstacle, failure error
	closing, closed   bool
	// The obstacle is a refusal of chunks, which a new call's opening does not disprove.
	isRefused bool
}

func startSender(all *shards, shard int, open *pb.WriteRequest_Open, options WriterOptions, share float64) *sender {
	ctx, stop := context.WithCancel(context.Background())
	// The other half of the delay is for the trip.
	s := &sender{shards: all, shard: shard, share: share, linger: options.MaxDelay / 2, stop: stop, changed: make(chan struct{}), open: open,
		outbox: outbox{maxBytes: int64(min(float64(options.MaxBytes)*share, 1<<62)), maxUnaccepted: math.MaxInt64}}
	go s.reconnect(ctx)
	return s
}

func (s *sender) notify() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// sleep lets go of the lock until something changes.
func (s *sender) sleep(ctx context.Context, alarm <-chan time.Time) {
	changed := s.changed
	s.mutex.Unlock()
	defer s.mutex.Lock()
	select {
	case <-changed:
	case <-alarm:
	case <-ctx.Done():
	}
}

// await needs the lock. It fails if the writer has, or once the context ends.
func (s *sender) await(ctx context.Context, goal string, isMet func() bool) error {
	for ; !isMet(); s.sleep(ctx, nil) {
		switch {
		case s.failure != nil:
			return s.failure
		case isCancelled(ctx):
			return context.Canceled
		case ctx.Err() != nil && s.obstacle != nil:
			return timedOut("%s: %s", goal, messageOf(s.obstacle))
		case ctx.Err() != nil:
			return timedOut("%s: shard %d has not answered", goal, s.shard)
		}
	}
	return nil
}

func (s *sender) reconnect(ctx context.Context) {
	var pause pauses
	for progress := uint64(0); ctx.Err() == nil; pause.wait(ctx) {
		ending := s.converse(ctx)
		err := s.secondOpinion(ctx, ending)
		s.mutex.Lock()
		s.obstacle, s.closed = err, err == nil
		s.isRefused = reasonOf(ending) == "NO_ROOM" || reasonOf(ending) == "SCHEMA_MISMATCH"
		isOver := !isTransient(err) && reasonOf(err) != "DROPPED"
		if isOver {
			s.failure, s.spares = err, nil
		}
		if s.accepted > progress {
			progress, pause = s.accepted, pauses{}
		}
		s.notify()
		s.mutex.Unlock()
		if isOver {
			return
		}
	}
}

// secondOpinion is for errors that pass once the list of shards is renewed, the table is copied or
// keys are added.
func (s *sender) secondOpinion(ctx context.Context, err error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var failure error
	// Only this goroutine changes info.
	switch {
	case reasonOf(err) == shardsChanged && s.info != nil:
		_, failure = s.shards.refresh(ctx)
	case reasonOf(err) == "NOT_FOUND" && len(s.shards.connections()) > 1:
		var info *pb.TableInfo
		if info, failure = s.shards.describeTable(ctx, s.open.Table); failure == nil && s.info != nil && !proto.Equal(optionsAtCreation(info), optionsAtCreation(s.info)) {
			return err
		}
	case reasonOf(err) == "SCHEMA_MISMATCH" && s.info != nil && len(s.shards.connections()) > 1:
		var info *pb.TableInfo
		if info, failure = s.shards.describeTable(ctx, s.open.Table); failure != nil {
			break
		}
		if len(info.GetOptions().GetDefaults()) <= len(s.info.GetOptions().GetDefaults()) {
			return err
		}
		return newError(ErrUnavailable, "", "shard %d lacks keys that were added on others; if that was interrupted, repeating it finishes it (%s)", s.shard, messageOf(err))
	default:
		if errors.Is(err, ErrUnavailable) {
			s.shards.reconsider(ctx)
		}
		return err
	}
	if failure != nil && !isAbsence(failure) {
		return failure
	}
	return newError(ErrUnavailable, "", "on shard %d, %s", s.shard, messageOf(err))
}

func (s *sender) converse(ctx context.Context) error {
	c, err := s.shards.at(s.shard)
	if err != nil {
		return err
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	token := c.token.get()
	channel, ctx, err := c.open(ctx, token)
	opening, sealErr := seal(&pb.WriteRequest{Step: &pb.WriteRequest_Open_{Open: s.open}})
	if err = cmp.Or(err, sealErr); err != nil {
		return err
	}
	call, err := channel.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, service+"Write")
	if err != nil {
		return c.diagnose(err, nil)
	}
	// The error of a send shows in the next receive.
	_ = call.SendMsg(opening)
	startSending := sync.OnceFunc(func() { sending.Go(func() { s.sendAll(ctx, call) }) })
	for {
		var reply []byte
		if err := call.RecvMsg(&reply); errors.Is(err, io.EOF) {
			return s.checkEnd(c)
		} else if err != nil {
			if err = c.diagnose(err, call.Trailer()); c.hasNewToken(err, token) {
				return newError(ErrUnavailable, "", "the token was replaced")
			}
			return err
		}
		c.hasAnswered.Store(true)
		response := &pb.WriteResponse{}
		if _, err := unseal(reply, response); err != nil {
			return err
		}
		if err := s.note(response); err != nil {
			return err
		}
		if response.Opened != nil {
			startSending()
		}
	}
}

// checkEnd is for a call that ended without an error, which is right only after a close.
func (s *sender) checkEnd(c *connection) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.closing && s.isEmpty() {
		return nil
	}
	return newError(ErrUnavailable, "", "the daemon at %s ended the writer's call early", c.address)
}

func (s *sender) note(response *pb.WriteResponse) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if max(response.Accepted, response.Durable) > s.sealed {
		return malformed(errors.New("it confirms records that were never sent"))
	}
	if opened := response.Opened; opened != nil {
		if len(opened.Streams) != len(s.open.Streams) {
			return malformed(errors.New("it does not answer for each stream"))
		}
		if s.info != nil && slices.ContainsFunc(opened.Streams, func(stream *pb.WriteResponse_Stream) bool { return !stream.Continued }) {
			slog.Warn("replayring: a writer's earlier records are gone; writing goes on after a gap", "table", s.open.Table)
		}
		s.open.Epoch, s.open.TableFingerprint, s.info, s.persistent = opened.Epoch, opened.TableFingerprint, opened.Info, opened.Persistent
		if s.maxUnaccepted = math.MaxInt64; isPaced(opened.Info) {
			s.maxUnaccepted = max(int64(maxPacedRecords*s.share), 1)
		}
	}
	if response.WaitingFor != "" {
		s.obstacle, s.isRefused = errors.New("the daemon is waiting for "+response.WaitingFor), false
	} else if response.Accepted > s.accepted || !s.isRefused {
		s.obstacle = nil
	}
	s.confirm(response.Accepted, response.Durable)
	s.notify()
	return nil
}

// isPaced says whether any view makes writes wait for its samplers.
func isPaced(info *pb.TableInfo) bool {
	paces := func(options *TableOptions) bool {
		return options.GetSamplesPerInsert() > 0 || options.GetWhenFull() == pb.WhenFull_WHEN_FULL_BLOCK
	}
	return paces(info.GetOptions()) || slices.ContainsFunc(info.GetViews(), func(v *pb.ViewInfo) bool { return paces(v.GetOptions()) })
}

// sent is what a call has sent so far: chunks, and requests to sync them.
type sent struct {
	chunks, synced uint64
	schema         *pb.Layout
}

func (s *sender) sendAll(ctx context.Context, call grpc.ClientStream) {
	for so := (sent{}); ; {
		step, data := s.nextStep(ctx, &so)
		if step == nil {
			return
		}
		if sealed, err := seal(step, data...); err != nil || call.SendMsg(sealed) != nil {
			return
		}
		if step.GetClose() != nil {
			_ = call.CloseSend()
			return
		}
	}
}

// nextStep waits for one, and returns nil when the call is over.
func (s *sender) nextStep(ctx context.Context, so *sent) (*pb.WriteRequest, [][]byte) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for ctx.Err() == nil {
		switch next := s.after(so.chunks); {
		case s.persistent && so.synced < s.hurried && s.hurried <= so.chunks:
			so.synced = so.chunks
			return &pb.WriteRequest{Step: &pb.WriteRequest_Sync_{Sync: &pb.WriteRequest_Sync{}}}, nil
		case next != nil && so.schema == nil && s.info.GetSchema() == nil && len(s.required.Leaves) > 0:
			// A table that was made anew has no defaults, and would require added keys from then on.
			so.schema = s.required
			return &pb.WriteRequest{Step: &pb.WriteRequest_Schema{Schema: s.required}}, nil
		case next != nil && next.schema != so.schema:
			so.schema = next.schema
			return &pb.WriteRequest{Step: &pb.WriteRequest_Schema{Schema: next.schema}}, nil
		case next != nil:
			so.chunks = next.header.Sequence
			next.sends++
			return &pb.WriteRequest{Step: &pb.WriteRequest_Chunk_{Chunk: next.header}}, next.parts
		case s.closing && s.isEmpty():
			return &pb.WriteRequest{Step: &pb.WriteRequest_Close_{Close: &pb.WriteRequest_Close{}}}, nil
		case s.filling == nil:
			s.sleep(ctx, nil)
		case time.Now().Before(s.due):
			s.sleep(ctx, time.After(time.Until(s.due)))
		default:
			s.seal()
		}
	}
	return nil, nil
}

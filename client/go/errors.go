package replayring

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// The kinds of Error, for errors.Is. A timeout is a context.DeadlineExceeded.
var (
	ErrInvalidArgument   = errors.New("invalid argument")
	ErrNotFound          = errors.New("not found")
	ErrAlreadyExists     = errors.New("exists with other options")
	ErrFenced            = errors.New("a newer writer has the stream")
	ErrResourceExhausted = errors.New("resource exhausted")
	ErrPermissionDenied  = errors.New("permission denied")
	ErrUnavailable       = errors.New("unavailable")
)

// Error is a failure with its cause.
type Error struct {
	// Reason is one from service.proto, or empty.
	Reason  string
	Message string
	kind    error
}

func (e *Error) Error() string { return "replayring: " + e.Message }
func (e *Error) Unwrap() error { return e.kind }

const shardsChanged = "SHARDS_CHANGED"

var (
	kindsByReason = map[string]error{"FENCED": ErrFenced, "DRAINING": ErrResourceExhausted}
	kindsByCode   = map[codes.Code]error{
		codes.Aborted:           ErrNotFound,
		codes.AlreadyExists:     ErrAlreadyExists,
		codes.Canceled:          ErrUnavailable,
		codes.DeadlineExceeded:  context.DeadlineExceeded,
		codes.InvalidArgument:   ErrInvalidArgument,
		codes.NotFound:          ErrNotFound,
		codes.PermissionDenied:  ErrPermissionDenied,
		codes.ResourceExhausted: ErrResourceExhausted,
		codes.Unauthenticated:   ErrPermissionDenied,
		codes.Unavailable:       ErrUnavailable,
	}
)

func newError(kind error, reason, format string, arguments ...any) error {
	return &Error{reason, fmt.Sprintf(format, arguments...), kind}
}

func invalid(format string, arguments ...any) error {
	return newError(ErrInvalidArgument, "BAD_REQUEST", format, arguments...)
}

func timedOut(format string, arguments ...any) error {
	return newError(context.DeadlineExceeded, "TIMEOUT", "timed out waiting for "+format, arguments...)
}

func silence(address string) error {
	return newError(context.DeadlineExceeded, "", "timed out waiting for the daemon at %s to answer", address)
}

func malformed(err error) error {
	if err == nil {
		return nil
	}
	return newError(nil, "", "the daemon's reply is malformed: %s", messageOf(err))
}

func blame(key []string, err error) error {
	if err == nil {
		return nil
	}
	return newError(ErrInvalidArgument, "SCHEMA_MISMATCH", "key %q: %s", key, messageOf(err))
}

// withContext returns the same error, with words before its message.
func withContext(err error, words string) error {
	if ours, ok := errors.AsType[*Error](err); ok {
		return newError(ours.kind, ours.Reason, "%s: %s", words, ours.Message)
	}
	return err
}

func fromGRPC(cause error, trailers metadata.MD, address string) error {
	outcome := status.Convert(cause)
	err := &Error{Message: outcome.Message(), kind: kindsByCode[outcome.Code()]}
	if reasons := trailers.Get("replayring-reason"); len(reasons) > 0 {
		err.Reason = reasons[0]
	}
	if kind, ok := kindsByReason[err.Reason]; ok {
		err.kind = kind
	}
	if err.kind == ErrUnavailable {
		err.Message = fmt.Sprintf("the daemon at %s is unavailable: %s", address, err.Message)
	} else if err.kind == ErrResourceExhausted && err.Reason == "" {
		err.Message = fmt.Sprintf("the daemon at %s could not buffer the request: those in flight may take a quarter of its --memory-limit (%s)", address, err.Message)
	} else if err.kind == context.DeadlineExceeded && err.Reason == "" {
		return silence(address)
	}
	return err
}

func reasonOf(err error) string {
	if ours, ok := errors.AsType[*Error](err); ok {
		return ours.Reason
	}
	return ""
}

func messageOf(err error) string {
	if ours, ok := errors.AsType[*Error](err); ok {
		return ours.Message
	}
	return err.Error()
}

// isTransient says whether the call may succeed if it is made again after a pause.
func isTransient(err error) bool {
	// With no reason, it is gRPC in the daemon that ran out of memory.
	isFull := errors.Is(err, ErrResourceExhausted) && (reasonOf(err) == "NO_ROOM" || reasonOf(err) == "")
	return isFull || errors.Is(err, ErrUnavailable)
}

func isAbsence(err error) bool {
	return errors.Is(err, ErrUnavailable) || (errors.Is(err, context.DeadlineExceeded) && reasonOf(err) == "")
}

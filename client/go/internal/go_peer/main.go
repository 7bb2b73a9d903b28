// The Go program that the scenarios drive. tests/scenarios/peer.py describes its commands.
//
// With a daemon's address as its argument, it runs a benchmark instead.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"sync"

	"replayring"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// kinds has the names of the Python client's exceptions.
var kinds = map[error]string{
	replayring.ErrInvalidArgument:   "InvalidArgument",
	replayring.ErrNotFound:          "NotFound",
	replayring.ErrAlreadyExists:     "AlreadyExists",
	replayring.ErrFenced:            "Fenced",
	replayring.ErrResourceExhausted: "ResourceExhausted",
	replayring.ErrPermissionDenied:  "PermissionDenied",
	replayring.ErrUnavailable:       "Unavailable",
	context.DeadlineExceeded:        "Timeout",
}

func kindOf(err error) string {
	for kind, name := range kinds {
		if errors.Is(err, kind) {
			return name
		}
	}
	return "Error"
}

func main() {
	if len(os.Args) > 1 {
		benchmarkExtend(os.Args[1])
		return
	}
	var p peer
	var printing sync.Mutex
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var c command
		check(input.Decode(&c))
		go func() {
			result, err := p.run(c)
			reply := map[string]any{"id": c.ID, "result": result}
			if err != nil {
				reply["error"], reply["message"] = kindOf(err), err.Error()
			}
			printing.Lock()
			defer printing.Unlock()
			check(json.NewEncoder(os.Stdout).Encode(reply))
		}()
	}
}

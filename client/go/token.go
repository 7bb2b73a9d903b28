package replayring

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// A longer header than this would not fit gRPC's limit on metadata.
const maxTokenFileBytes = 8192

// token is the one that a client was given, or the one that its token file holds.
type token struct {
	path string

	mutex sync.Mutex
	text  string
}

func newToken(options Options) (t *token, err error) {
	t = &token{path: options.TokenFile}
	switch {
	case t.path == "":
		if t.text, err = cleanToken(options.Token); err != nil {
			return nil, invalid("%v", err)
		}
	case options.Token != "":
		return nil, invalid("give a Token or a TokenFile, not both")
	default:
		// The process may change its directory later.
		if t.path, err = filepath.Abs(t.path); err == nil {
			t.text, err = readToken(t.path)
		}
		if err != nil {
			return nil, invalid("the token file %q: %v", options.TokenFile, err)
		}
	}
	return t, nil
}

// get is empty if the client has no token.
func (t *token) get() string {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	// Reading costs little beside a call, and a file's times are too coarse to show every change.
	if t.path != "" {
		// A file that is being replaced may be missing or empty for a moment.
		if text, err := readToken(t.path); err == nil {
			t.text = text
		}
	}
	return t.text
}

func cleanToken(text string) (string, error) {
	// One that comes from a file may have a byte order mark or a line ending.
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if strings.ContainsFunc(text, func(r rune) bool { return r < '!' || r > '~' }) {
		return "", errors.New("a token has only ASCII letters, digits and punctuation marks")
	}
	return text, nil
}

func readToken(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	contents, err := io.ReadAll(io.LimitReader(file, maxTokenFileBytes+1))
	if err != nil {
		return "", err
	}
	if len(contents) > maxTokenFileBytes {
		return "", errors.New("it is too long")
	}
	text, err := cleanToken(string(contents))
	if err == nil && text == "" {
		err = errors.New("it is empty")
	}
	return text, err
}

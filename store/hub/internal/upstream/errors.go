package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// ErrWrongBytes occurs when a file is not what its commit's listing says.
var ErrWrongBytes = errors.New("the upstream has sent other bytes than it lists")

// The values of X-Error-Code.
const (
	NoRepository = "RepoNotFound"
	NoRevision   = "RevisionNotFound"
	NoEntry      = "EntryNotFound"
	NoAccess     = "GatedRepo"
)

// Error is a request that has failed at the upstream or on the way. Its message is one line, and has no token.
type Error struct {
	// Code is NoRepository, NoRevision, NoAccess or empty.
	Code    string
	message string
	// mayPass is set if the same request may succeed soon.
	mayPass bool
}

func (e *Error) Error() string { return e.message }

// malformed must be given the upstream's text with %+q.
func malformed(format string, args ...any) error {
	return &Error{message: "the upstream " + fmt.Sprintf(format, args...)}
}

func unreachable(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err // without the URL, whose signature opens the file to anyone
	}
	if _, ok := errors.AsType[*Error](err); ok || errors.Is(err, context.Canceled) {
		return err
	}
	return &Error{message: fmt.Sprintf("the upstream cannot be reached: %.300v", err), mayPass: true}
}

func refusal(response *http.Response) error {
	status, code := response.StatusCode, response.Header.Get("X-Error-Code")
	e := &Error{message: fmt.Sprintf("the upstream answers %d", status)}
	if said := cmp.Or(response.Header.Get("X-Error-Message"), http.StatusText(status)); said != "" {
		// A gateway may quote the token that it refuses, and the message goes to the log and to clients.
		if token, isSent := strings.CutPrefix(response.Request.Header.Get("Authorization"), "Bearer "); isSent {
			said = strings.ReplaceAll(said, token, "TOKEN")
		}
		e.message += fmt.Sprintf(" %+.300q", said)
	}
	switch {
	case code == NoRevision || code == NoAccess:
		e.Code = code
	case status == http.StatusUnauthorized && code == "" && response.Request.Header.Get("Authorization") != "":
		e.message += ": check the token that is sent to it"
	case code == NoRepository || status == http.StatusUnauthorized || status == http.StatusNotFound && code == "":
		e.Code = NoRepository // without a token, the Hub gives a 401 for what does not exist
	default:
		e.mayPass = status >= 500 || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests
	}
	return e
}

// retrier spaces out the tries of one request.
type retrier struct{ failures int }

// again waits before the next try, or returns the error if there is to be none.
func (r *retrier) again(ctx context.Context, err error, tries int) error {
	const firstPause, longestPause = 100 * time.Millisecond, 30 * time.Second
	if failed, ok := errors.AsType[*Error](err); !ok || !failed.mayPass || r.failures+1 >= tries {
		r.failures = 0
		return err
	}
	pause := min(firstPause<<r.failures, longestPause)
	r.failures++
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

package remote_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"tensorfs/store/remote"
)

// link moves 1,000 bytes a second each way, inside the process, and hangs once it has carried its share.
type link struct {
	answer string
	share  int
}

func (l *link) Do(r *http.Request) (*http.Response, error) {
	if r.ContentLength > 0 {
		if _, err := io.Copy(io.Discard, trickle{r.Context(), l, r.Body}); err != nil {
			return nil, err
		}
		time.Sleep(time.Duration(r.ContentLength/25_000) * time.Second) // buffers drain
	}
	return &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Content-Length": {fmt.Sprint(len(l.answer))}},
		Body: io.NopCloser(trickle{r.Context(), l, strings.NewReader(l.answer)}),
	}, nil
}

type trickle struct {
	ctx  context.Context
	link *link
	from io.Reader
}

func (t trickle) Read(p []byte) (int, error) {
	if t.link.share <= 0 {
		<-t.ctx.Done()
	}
	if err := t.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := t.from.Read(p[:min(len(p), 1000)])
	t.link.share -= n
	time.Sleep(time.Duration(n) * time.Millisecond)
	return n, err
}

func TestADeadlineMeasuresAStall(t *testing.T) {
	s := newServer(t)
	const size = mebibyte
	long := "<ListBucketResult>" + strings.Repeat(" ", size) + "</ListBucketResult>"
	for kind, c := range map[string]struct {
		answer, limit string
		send          func(*remote.Bucket) error
	}{
		"listing":  {long, "8s", func(b *remote.Bucket) error { _, err := b.List(context.Background(), ""); return err }},
		"download": {long, "8s", func(b *remote.Bucket) error { return b.ReadAt(context.Background(), "x", make([]byte, size), 0) }},
		"upload":   {"", "1m22s", func(b *remote.Bucket) error { return b.Write(context.Background(), "x", make([]byte, size)) }},
	} {
		inFakeTime(t, func(t *testing.T) {
			bucket := s.open("")
			bucket.SendThrough(&link{c.answer, 2 * size})
			want(t, "a slow "+kind, c.send(bucket), nil)
			bucket.SendThrough(&link{c.answer, size / 2})
			want(t, "a stalled "+kind, fmt.Sprint(c.send(bucket)), "no answer for "+c.limit)
		})
	}
}

// Package upstream asks a Hugging Face Hub, or another `serve`, for models. It
// trusts the upstream to say what a commit has, and checks each file against that.
package upstream

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	// A `serve` reads a model before it first lists it, so an answer may take far longer than a file's next bytes.
	answerPatience = 5 * time.Minute
	filePatience   = 20 * time.Second
	maxRedirects   = 10
)

// Client talks to one upstream. Its methods may be called concurrently.
type Client struct {
	base      *url.URL
	token     string
	transport http.RoundTripper
	// agent is this client's alone, so that a mirror can tell its own requests.
	agent string
}

// New returns a client of the upstream at address. token may be empty.
func New(address, token string) (*Client, error) {
	base, err := url.Parse(strings.TrimRight(address, "/"))
	// The address stays out of the message, as it may have a password.
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "" || base.User != nil || strings.ContainsAny(address, "?#") {
		return nil, errors.New("the upstream must be a URL such as https://huggingface.co or http://HOST:8700, without a password or a query")
	}
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New("the upstream's token has a space or a character that a header cannot carry")
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	// HTTP/2 would put all downloads on one connection, behind its window.
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetHTTP1(true)
	transport.TLSClientConfig = nil
	transport.MaxIdleConnsPerHost = 16
	return &Client{base, token, transport, "tensorfs/" + rand.Text()}, nil
}

// Sent reports whether a request came from this very client.
func (c *Client) Sent(r *http.Request) bool { return r.UserAgent() == c.agent }

func (c *Client) isOwn(u *url.URL) bool {
	return u.Scheme == c.base.Scheme && strings.EqualFold(u.Host, c.base.Host)
}

// address returns the URL of path, in which all but the slashes is escaped, and of further segments, in which they are too.
func (c *Client) address(path string, segments ...string) string {
	text := c.base.String()
	for _, segment := range append(strings.Split(path, "/"), segments...) {
		text += "/" + url.PathEscape(segment)
	}
	return text
}

// roundTripper adds the token, hop by hop. net/http would pass it on to another port or a subdomain.
type roundTripper struct{ *Client }

func (t roundTripper) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Del("Referer")
	r.Header.Set("User-Agent", t.agent)
	if t.token != "" && t.isOwn(r.URL) {
		r.Header.Set("Authorization", "Bearer "+t.token)
	}
	return t.transport.RoundTrip(r)
}

// get returns a successful response. Only for content, which is checked against its hash, may it come from another host.
func (c *Client) get(ctx context.Context, address string, header http.Header, isContent bool) (*http.Response, error) {
	client := http.Client{Transport: roundTripper{c}, CheckRedirect: func(r *http.Request, via []*http.Request) error {
		switch {
		case len(via) >= maxRedirects:
			return malformed("redirects in a circle")
		case !isContent && !c.isOwn(r.URL):
			return malformed("sends its API to %+q: name that as the upstream", r.URL.Scheme+"://"+r.URL.Host)
		case c.base.Scheme == "https" && r.URL.Scheme != "https":
			return malformed("redirects to %+q without TLS", r.URL.Host)
		}
		return nil
	}}
	body := &patientBody{patience: answerPatience}
	if isContent {
		body.patience = filePatience
	}
	ctx, body.cancel = context.WithCancelCause(ctx)
	body.timer = time.AfterFunc(body.patience, func() { body.cancel(fmt.Errorf("it has sent nothing for %v", body.patience)) })
	defer body.timer.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, header)
	response, err := client.Do(request)
	if err != nil {
		body.cancel(nil)
		return nil, unreachable(err)
	}
	body.ReadCloser, response.Body = response.Body, body
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
		defer body.Close()
		return nil, refusal(response)
	}
	return response, nil
}

// patientBody ends a request when one read waits too long. Time between reads does not count.
type patientBody struct {
	io.ReadCloser
	patience time.Duration
	timer    *time.Timer
	cancel   context.CancelCauseFunc
}

func (b *patientBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.patience)
	defer b.timer.Stop()
	return b.ReadCloser.Read(p)
}

func (b *patientBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}

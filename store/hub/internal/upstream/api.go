package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
)

const (
	maxAnswer   = 32 << 20
	maxEntries  = 100_000
	answerTries = 3
)

// Lookup returns the commit that a revision of a model leads to now. listed may spare it the listing: it returns a commit by its ID, or nil.
func (c *Client) Lookup(ctx context.Context, name, revision string, listed func(id string) *Commit) (*Commit, error) {
	if err := errors.Join(CheckName(name), CheckRevision(revision)); err != nil {
		return nil, err
	}
	commit, err := c.describe(ctx, name, revision)
	if err == nil && commit.Access == Gated {
		// The Hub describes a gated model to anyone, and then hides its hashes.
		_, _, err = c.read(ctx, c.address("api/models/"+name, "auth-check"), nil, false)
	}
	if err != nil {
		return nil, explain(err, name, revision)
	}
	if known := listed(commit.ID); known != nil {
		commit.Entries = known.Entries
		return commit, nil
	}
	entries, err := pages[Entry](ctx, c, c.address("api/models/"+name, "tree", commit.ID)+"?recursive=true")
	if err == nil {
		commit.Entries, err = asTree(entries)
	}
	return commit, explain(err, name, revision)
}

// Absent returns the error for a model that the upstream lacks or hides.
func Absent(name string) error {
	return &Error{Code: NoRepository, message: fmt.Sprintf("the upstream has no model %+q, or it is private and needs a token that may read it", name)}
}

func explain(err error, name, revision string) error {
	switch failed, ok := errors.AsType[*Error](err); {
	case !ok:
		return err
	case failed.Code == NoRepository:
		return Absent(name)
	case failed.Code == NoRevision:
		return &Error{Code: NoRevision, message: fmt.Sprintf("the upstream's %+q has no revision %+q", name, revision)}
	case failed.Code == NoAccess:
		return &Error{Code: NoAccess, message: fmt.Sprintf("%+q is gated: fetching it needs the token of an account that has accepted its terms (%s)", name, failed.message)}
	}
	return err
}

func (c *Client) describe(ctx context.Context, name, revision string) (*Commit, error) {
	text, _, err := c.read(ctx, c.address("api/models/"+name, "revision", revision), nil, false)
	if err != nil {
		return nil, err
	}
	var said struct {
		SHA     string
		Private *bool
		Gated   any // false, "auto" or "manual"
	}
	commit := &Commit{Name: name}
	if json.Unmarshal(text, &said) != nil || json.Unmarshal(text, &commit.Info) != nil || !commitForm.MatchString(said.SHA) {
		return nil, malformed("does not describe %+q as a Hub does: check its URL", name)
	} else if commitForm.MatchString(revision) && said.SHA != revision {
		return nil, malformed("gives the commit %s for %s", said.SHA, revision)
	}
	commit.ID = said.SHA
	if said.Private == nil && c.token != "" || said.Private != nil && *said.Private {
		commit.Access = Private
	} else if said.Gated != nil && said.Gated != false {
		commit.Access = Gated
	}
	delete(commit.Info, "siblings")
	delete(commit.Info, "spaces")
	return commit, nil
}

// Ref is a branch or a tag, in the Hub's words.
type Ref struct {
	Name   string `json:"name"`
	Ref    string `json:"ref"`
	Commit string `json:"targetCommit"`
}

// Refs are those of one model.
type Refs struct {
	Branches     []Ref `json:"branches"`
	Tags         []Ref `json:"tags"`
	Converts     []Ref `json:"converts"`
	PullRequests []Ref `json:"pullRequests"`
}

// NoRefs returns empty lists, as clients take no null.
func NoRefs() Refs { return Refs{[]Ref{}, []Ref{}, []Ref{}, []Ref{}} }

// Refs lists the refs of commit's model.
func (c *Client) Refs(ctx context.Context, commit *Commit) (Refs, error) {
	refs := NoRefs()
	text, _, err := c.read(ctx, c.address("api/models/"+commit.Name, "refs")+"?include_prs=1", nil, false)
	if err == nil && json.Unmarshal(text, &refs) != nil {
		err = malformed("does not list refs as a Hub does")
	}
	return refs, err
}

// History returns the upstream's descriptions of commit and of those before it.
func (c *Client) History(ctx context.Context, commit *Commit) ([]json.RawMessage, error) {
	return pages[json.RawMessage](ctx, c, c.address("api/models/"+commit.Name, "commits", commit.ID))
}

var nextLink = regexp.MustCompile(`<([^>]*)>\s*;\s*rel="?next"?`)

// pages joins the lists of an answer that may have several.
func pages[T any](ctx context.Context, c *Client, address string) (all []T, err error) {
	for size := 0; ; {
		text, header, err := c.read(ctx, address, nil, false)
		if err != nil {
			return nil, err
		}
		var page []T
		if json.Unmarshal(text, &page) != nil {
			return nil, malformed("does not send a list as a Hub does")
		}
		if all, size = append(all, page...), size+len(text); len(all) > maxEntries || size > maxAnswer {
			return nil, malformed("sends a list of more than %d entries or %d MiB", maxEntries, maxAnswer>>20)
		}
		link := nextLink.FindStringSubmatch(header.Get("Link"))
		if link == nil {
			return all, nil
		}
		next, err := url.Parse(link[1])
		if err != nil || len(page) == 0 {
			return nil, malformed("sends a list whose next page cannot be found")
		}
		// Only the cursor counts. A proxy leaves the host of the Hub in the link, and no other is to be asked.
		same, _ := url.Parse(address) // it has just been asked
		same.RawQuery = next.RawQuery
		address = same.String()
	}
}

// read returns all of a small answer.
func (c *Client) read(ctx context.Context, address string, sent http.Header, isContent bool) (text []byte, header http.Header, err error) {
	once := func() error {
		response, err := c.get(ctx, address, sent, isContent)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if text, err = io.ReadAll(io.LimitReader(response.Body, maxAnswer+1)); err != nil {
			return unreachable(err)
		} else if len(text) > maxAnswer {
			return malformed("sends an answer of more than %d MiB", maxAnswer>>20)
		}
		header = response.Header
		return nil
	}
	var retry retrier
	for err = once(); err != nil; err = once() {
		if err := retry.again(ctx, err, answerTries); err != nil {
			return nil, nil, err
		}
	}
	return text, header, nil
}

package mirror

import (
	"context"
	"encoding/json"
	"time"

	"tensorfs/store/hub/internal/upstream"
)

// relay asks the upstream something that the caller can do without.
func relay[T any](ctx context.Context, m *Mirror, commit *upstream.Commit, wait time.Duration, ask func(context.Context, *upstream.Commit) (T, error)) (none T, err error) {
	if err := m.checkAllowed(commit.Name); err != nil {
		return none, err
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	return ask(ctx, commit)
}

// Refs lists the upstream's refs of commit's model.
func (m *Mirror) Refs(ctx context.Context, commit *upstream.Commit) (upstream.Refs, error) {
	return relay(ctx, m, commit, patience, m.client.Refs)
}

// History returns the upstream's descriptions of commit and of those before it.
func (m *Mirror) History(ctx context.Context, commit *upstream.Commit) ([]json.RawMessage, error) {
	return relay(ctx, m, commit, time.Minute, m.client.History)
}

// Images returns what the upstream has given Ollama of a commit, by tag.
func (m *Mirror) Images(commit *upstream.Commit) (map[string]upstream.Image, error) {
	return m.store.Images(commit)
}

// Image returns what the upstream gives Ollama for a tag. It asks once for each commit.
func (m *Mirror) Image(ctx context.Context, commit *upstream.Commit, tag string) (_ upstream.Image, found bool, err error) {
	held, err := m.store.Images(commit)
	if image, found := held[tag]; found || err != nil {
		return image, found, err
	}
	image, err := relay(ctx, m, commit, 20*time.Second, func(ctx context.Context, commit *upstream.Commit) (upstream.Image, error) {
		return m.client.Image(ctx, commit, tag)
	})
	if err != nil {
		return image, false, nil // not every upstream serves Ollama
	}
	return image, true, m.store.KeepImage(commit, tag, image)
}

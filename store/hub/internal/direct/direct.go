// Package direct stores an upstream's model as it arrives, without a plain copy on any disk.
package direct

import (
	"cmp"
	"context"
	"fmt"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store/hub/internal/holding"
	"tensorfs/store/hub/internal/upstream"
	"tensorfs/store/internal/model/add"
)

// Add stores a revision of the upstream's model name in the store in dir.
func Add(ctx context.Context, dir string, client *upstream.Client, name, revision string, options add.Options) (add.Added, error) {
	commit, err := client.Lookup(ctx, name, revision, func(string) *upstream.Commit { return nil })
	if err != nil {
		return add.Added{}, err
	}
	store, err := holding.Open(ctx, dir, 0)
	if err != nil {
		return add.Added{}, err
	}
	defer store.Close()
	if options.Name, err = chooseName(store, name, options.Name); err != nil {
		return add.Added{}, err
	}
	ctx, endDownloads := context.WithCancel(ctx)
	defer endDownloads()
	blocks, _ := lru.New[blockKey, []byte](keptBlocks) // it fails only for a size below 1
	request := holding.Request{Commit: commit, Wanted: true, Options: options, Incoming: func(file upstream.Entry) *holding.Incoming {
		peeker := &peeker{from: client.Peeker(ctx, commit, file), file: file, blocks: blocks}
		window := &window{download: client.Download(ctx, commit, file), size: file.Size, elsewhere: peeker}
		return &holding.Incoming{Header: peeker, Content: window, Finish: window.finish}
	}}
	if commit.IsRef(revision) {
		request.Refs = []string{revision}
	}
	return store.Put(ctx, request)
}

// chooseName replaces a model that came from elsewhere only if the user has spelt out its name.
func chooseName(store *holding.Store, atUpstream, given string) (string, error) {
	name := cmp.Or(given, atUpstream)
	if err := store.CheckName(name); err != nil || given != "" {
		return name, err
	}
	versions, err := store.Versions(name)
	if n := len(versions); n > 0 && !holding.CameFrom(versions[n-1].Source, name) {
		return "", fmt.Errorf("%q came from %s: to replace it, or to choose another, give a name after the address", name, cmp.Or(versions[n-1].Source, "elsewhere"))
	}
	return name, err
}

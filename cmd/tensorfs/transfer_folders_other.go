//go:build !linux

package main

import (
	"context"

	"github.com/spf13/cobra"

	"tensorfs/store"
)

func (a *app) withStoreOfNames(body func(context.Context, *store.Store, []string) error) func(*cobra.Command, []string) error {
	return a.withStore(body)
}

// prepareFolders has nothing to commit, as a store here can only have pulled its folders.
func prepareFolders(ctx context.Context, s *store.Store, names []string) ([]string, error) {
	return pathsToRefs(ctx, s, names)
}

func commitAllFolders(context.Context, *store.Store) ([]string, error) { return []string{}, nil }

package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/store"
)

func (a *app) log() *cobra.Command {
	body := func(ctx context.Context, s *store.Store, args []string) error {
		if isPath(args[0]) {
			return a.logFolder(ctx, s, args[0])
		}
		name, _, _ := strings.Cut(args[0], "@")
		model, err := s.Model(name)
		if errors.Is(err, store.ErrNotFound) {
			if asPath := a.logFolder(ctx, s, args[0]); !isInNoFolder(asPath) {
				return asPath
			}
		}
		if err != nil {
			return err
		}
		slices.Reverse(model.Versions)
		return a.report(model.Versions, func() {
			t := newTable("ID", "SIZE", "FILES", "TENSORS", "ADDED", "FROM")
			for _, v := range model.Versions {
				t.row(v.Snapshot.Short(), size(v.Size), v.Files, v.Tensors, when(v.Time), cmp.Or(v.Commit, v.Source))
			}
			t.flush()
		})
	}
	return a.withJSON(&cobra.Command{
		Use:   "log NAME|PATH",
		Short: "List the versions of a model or an adopted folder, newest first",
		Long: `List the versions of a model or an adopted folder, newest first.

For a PATH in a folder it lists those that have changed it. A name goes before a path, unless that starts with ./ or /.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(nameArg | pathArg),
		RunE: func(command *cobra.Command, args []string) error {
			if isPath(args[0]) {
				return a.withStoreAround(body)(command, args)
			}
			return a.withStore(body)(command, args)
		},
	})
}

package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"tensorfs/store"
)

func (a *app) related() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "related REF",
		Short: "List the models that one shares tensors with, depends on or is a base for",
		Long: `List the models that one shares tensors with, depends on or is a base for.

  SHARES     tensors that both have
  LEANS ON   what REF stores as deltas against the other
  BASE FOR   what the other stores as deltas against REF
  ON DISK    the space that both need; the other three are plain sizes

A NAME stands for all of its versions. Any model can be removed all the same.
The row "(no name)" is for bases that were removed, or are in another version than NAME@ID.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(nameArg),
		RunE: a.withStore(func(ctx context.Context, s *store.Store, args []string) error {
			relations, err := s.Related(ctx, args[0])
			if err != nil {
				return err
			}
			return a.report(relations, func() { printRelations(args[0], relations) })
		}),
	})
}

func printRelations(ref string, relations []store.Relation) {
	if len(relations) == 0 {
		warn("no other model has a tensor in common with " + ref)
		return
	}
	orDash := func(bytes int64) string {
		if bytes == 0 {
			return "-"
		}
		return size(bytes)
	}
	t := newTable("NAME", "SHARES", "LEANS ON", "BASE FOR", "ON DISK")
	for _, r := range relations {
		t.row(cmp.Or(r.Name, "(no name)"), orDash(r.Shares), orDash(r.LeansOn), orDash(r.BaseFor), size(r.Common))
	}
	t.flush()
}

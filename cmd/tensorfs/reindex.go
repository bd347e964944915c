package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"tensorfs/store"
)

func (a *app) reindex() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:               "reindex",
		Short:             "Rebuild a lost or damaged index from the journal and the packs",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.withStore(func(_ context.Context, s *store.Store, _ []string) error {
			result, err := s.Reindex()
			if err != nil {
				return err
			}
			err = a.report(result, func() {
				warnAll("", result.Problems)
				say("indexed %s and %s", count(int(result.Records), "record"), count(result.Packs, "pack"))
			})
			if err == nil && result.Incomplete {
				return errors.New("the new index lacks a version or a change: restore what is missing from a backup, and reindex")
			}
			return err
		}),
	})
}

package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/store"
)

func (a *app) mv() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "mv OLD NEW",
		Short: "Rename a model, or all under a PREFIX/, with their histories",
		Long: `Rename a model, or all under a PREFIX/, with their histories.

It happens in one step, copies nothing, and never replaces a name.`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: a.complete(nameArg, nameArg),
		RunE: a.withStore(func(_ context.Context, s *store.Store, args []string) error {
			if err := store.CheckName(strings.TrimSuffix(args[1], "/")); err != nil {
				return usageError{err}
			}
			renamed, err := s.Rename(args[0], args[1])
			if err != nil {
				return err
			}
			return a.report(renamed, func() {
				for _, one := range renamed {
					say("renamed %s to %s", one.From, one.To)
				}
			})
		}),
	})
}

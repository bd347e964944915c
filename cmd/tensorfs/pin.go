package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/realpath"
)

type pinned struct {
	Pins    []string `json:"pins"`
	Fetched int64    `json:"fetched"`
}

func (a *app) pin() *cobra.Command {
	var drop bool
	command := &cobra.Command{
		Use:   "pin [NAME | PREFIX/ | PATH]... [--drop]",
		Short: "Keep a model or a path on this disk, whatever the limit",
		Long: `Fetch what has been evicted of a model, or of a path in an adopted folder, and keep
it on this disk from now on. A PATH starts with / or ./. Without any, list the pins.`,
		ValidArgsFunction: a.complete(nameArg),
	}
	command.Flags().BoolVar(&drop, "drop", false, "let them be evicted again")
	body := func(ctx context.Context, s *store.Store, args []string) error {
		limitMemory()
		if drop && len(args) == 0 {
			return usagef("--drop needs a name or a path")
		}
		var result pinned
		var failures error
		for _, pin := range args {
			fetched, err := changePin(ctx, s, pin, drop)
			result.Fetched, failures = result.Fetched+fetched, errors.Join(failures, err)
		}
		b, err := s.BackupStatus(ctx, false)
		if err != nil {
			return cmp.Or(failures, err)
		}
		if result.Pins = b.Pins; len(args) == 0 && len(b.Pins) == 0 && !a.json {
			warn("nothing is pinned")
		}
		return errors.Join(failures, a.report(result, func() {
			for _, pin := range result.Pins {
				say("%s", pin)
			}
		}))
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) > 0 && isPath(args[0]) {
			return a.withStoreAround(body)(command, args)
		}
		return a.withStore(body)(command, args)
	}
	return a.withJSON(command)
}

func changePin(ctx context.Context, s *store.Store, pin string, drop bool) (fetched int64, err error) {
	if isPath(pin) {
		if _, err := os.Stat(pin); err != nil && !drop {
			return 0, err
		}
		pin = realpath.Key(pin)
	}
	if drop {
		return 0, s.Unpin(pin)
	}
	update, finish := progress("fetching")
	defer finish()
	fetched, err = s.Pin(ctx, pin, update)
	if _, statErr := os.Stat(pin); errors.Is(err, store.ErrNotFound) && !isPath(pin) && statErr == nil {
		err = fmt.Errorf("%w: for the path, write ./%s", err, pin)
	}
	return fetched, err
}

package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// sortFlag is --sort, for rows that come in the order of their names.
type sortFlag[T any] struct {
	chosen string
	// figures has the other orders. Each puts the largest first.
	figures map[string]func(T) int64
}

func addSortFlag[T any](command *cobra.Command, figures map[string]func(T) int64) *sortFlag[T] {
	f := &sortFlag[T]{"name", figures}
	command.Flags().Var(f, "sort", "order by `KEY`, the largest or newest first: "+strings.Join(f.keys(), ", "))
	_ = command.RegisterFlagCompletionFunc("sort", cobra.FixedCompletions(f.keys(), cobra.ShellCompDirectiveNoFileComp))
	return f
}

func (f *sortFlag[T]) keys() []string {
	return append([]string{"name"}, slices.Sorted(maps.Keys(f.figures))...)
}

func (f *sortFlag[T]) Type() string   { return "key" }
func (f *sortFlag[T]) String() string { return f.chosen }

func (f *sortFlag[T]) Set(key string) error {
	if !slices.Contains(f.keys(), key) {
		return fmt.Errorf("it takes one of %s", strings.Join(f.keys(), ", "))
	}
	f.chosen = key
	return nil
}

func (f *sortFlag[T]) sort(rows []T) {
	if figure := f.figures[f.chosen]; figure != nil {
		slices.SortStableFunc(rows, func(a, b T) int { return cmp.Compare(figure(b), figure(a)) })
	}
}

package main

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/remote"
)

type listedModel struct {
	store.Version
	Versions int `json:"versions"`
	// Local is the share of its data that is on this disk, from 0 to 1. It is set only in a store that evicts.
	Local *float64 `json:"local,omitempty"`

	recency int64
}

func listedOf(model store.Model) listedModel {
	return listedModel{Version: model.Current(), Versions: len(model.Versions), recency: model.Recency()}
}

func (a *app) ls() *cobra.Command {
	var at remoteFlag
	command := &cobra.Command{
		Use:               "ls [PREFIX]",
		Short:             "List the models, added or in adopted folders",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.complete(nameArg),
	}
	order := addSortFlag(command, map[string]func(listedModel) int64{
		"size": func(m listedModel) int64 { return m.Size },
		"time": func(m listedModel) int64 { return m.recency },
	})
	command.RunE = a.withStore(func(ctx context.Context, s *store.Store, args []string) error {
		prefix := strings.Join(args, "")
		if at.isSet() {
			return at.use(ctx, func(bucket *remote.Bucket) error { return a.lsRemote(ctx, s, bucket, prefix, order) })
		}
		models := []listedModel{}
		for model, err := range s.Models(prefix) {
			if err != nil {
				return err
			}
			listed := listedOf(model)
			if s.Evicts() {
				share, err := s.LocalShare(listed.Layout)
				if err != nil {
					return err
				}
				listed.Local = &share
			}
			models = append(models, listed)
		}
		order.sort(models)
		return a.reportModels(models, prefix, "no models in "+s.Dir()+": `tensorfs add PATH` adds one")
	})
	at.addTo(command, "list the remote at `URL`, and not the store; the PREFIX @ lists its catalogues")
	return a.withJSON(command)
}

func (a *app) reportModels(models []listedModel, prefix, ifEmpty string) error {
	return a.report(models, func() {
		if len(models) == 0 && prefix != "" {
			warn("no name starts with " + prefix)
			return
		} else if len(models) == 0 {
			warn(ifEmpty)
			return
		}
		headings := []any{"NAME", "ID", "SIZE", "FILES", "TENSORS", "VERSIONS", "ADDED"}
		if models[0].Local != nil {
			headings = append(headings, "LOCAL")
		}
		if slices.ContainsFunc(models, func(m listedModel) bool { return m.Folder != "" }) {
			headings = append(headings, "FOLDER")
		}
		t := newTable(headings...)
		for _, m := range models {
			cells := []any{m.Name, m.Snapshot.Short(), size(m.Size), m.Files, m.Tensors, m.Versions, when(m.Time)}
			if m.Local != nil {
				cells = append(cells, localShare(*m.Local))
			}
			t.row(append(cells, cmp.Or(m.Folder, "-"))[:len(headings)]...)
		}
		t.flush()
	})
}

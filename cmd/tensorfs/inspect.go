package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/view"
)

type inspected struct {
	// The version and its views are set for a stored model.
	Version *store.Version `json:"version,omitempty"`
	store.Inspection
	Views map[string]view.Availability `json:"views,omitempty"`
}

func (a *app) inspect() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "inspect REF|PATH",
		Short: "List the files and tensors of a model, stored or not",
		Long: `List the files and tensors of a model, stored or not.

A name wins over a path: write ./PATH for the other. PATH may also be a bare
TVM manifest or Orbax _sharding file.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(nameArg | pathArg),
		RunE: a.withStore(func(ctx context.Context, s *store.Store, args []string) error {
			result, err := inspectStored(s, args[0])
			if errors.Is(err, store.ErrNotFound) && mayBePath(args[0]) {
				result.Inspection, err = store.InspectPath(ctx, args[0], store.InspectOptions{IDs: a.json})
			}
			if err != nil {
				return err
			}
			if err := a.report(result, func() { printInspected(result) }); err != nil {
				return err
			}
			warnAll("", result.Damage, result.Notices)
			if len(result.Damage) == 0 {
				return nil
			}
			return errReported
		}),
	})
}

func inspectStored(s *store.Store, ref string) (inspected, error) {
	version, err := s.Resolve(ref)
	if err != nil {
		return inspected{}, err
	}
	tree, err := s.Tree(version.Layout)
	if err != nil {
		return inspected{}, err
	}
	result := inspected{&version, tree.Inspect(), map[string]view.Availability{}}
	// A store that cannot give back every file can still list them.
	if result.Notices, err = tree.Flaws(); err != nil {
		result.Notices = []string{"the files could not be checked: " + err.Error()}
	}
	for _, container := range containers {
		if result.Views[container], err = view.New(s).Available(version, view.Container(container)); err != nil {
			return inspected{}, err
		}
	}
	return result, nil
}

func printInspected(result inspected) {
	tensorsIn, pinned := map[string]int{}, 0
	if len(result.Tensors) > 0 {
		t := newTable("TENSOR", "DTYPE", "SHAPE", "SIZE", "FILE", "NOTE")
		for _, tensor := range result.Tensors {
			if tensorsIn[tensor.File]++; tensor.Pinned {
				pinned++
			}
			t.row(tensor.Name, cmp.Or(tensor.DType, "-"), tensor.Shape, size(tensor.Bytes), tensor.File, remark(tensor))
		}
		t.flush()
		say("")
	}
	t := newTable("FILE", "FORMAT", "SIZE", "TENSORS")
	var total int64
	noun := "file"
	for _, file := range result.Files {
		if total += file.Bytes; file.Absent {
			noun = "shard"
		}
		t.row(file.Path, cmp.Or(file.Format, "-"), size(file.Bytes), tensorsIn[file.Path])
	}
	t.flush()
	say("")
	say("%s in %s, %s", count(len(result.Tensors), "tensor"), count(len(result.Files), noun), size(total))
	if pinned > 0 {
		say("%s pinned to a named device: a restore without a target fails on a host that lacks it", count(pinned, "array"))
	}
	if result.Version != nil {
		say("version: %s@%s", result.Version.Name, result.Version.Snapshot)
		printViews(result.Views)
	}
}

func remark(t store.Tensor) string {
	var remarks []string
	if t.Note != "" {
		remarks = append(remarks, t.Note)
	} else if t.Encoding != store.Plain {
		remarks = append(remarks, string(t.Encoding))
	}
	if t.Pinned {
		remarks = append(remarks, "pinned to "+t.Placement)
	} else if t.Placement != "" {
		remarks = append(remarks, t.Placement)
	}
	return strings.Join(remarks, "; ")
}

func printViews(views map[string]view.Availability) {
	for _, container := range containers {
		state := "none"
		if views[container].Mounted {
			state = "in the mount"
		} else if views[container].Exportable {
			state = fmt.Sprintf("only through `tensorfs export --as %s`", container)
		}
		say("%s view: %s", container, strings.Join(append([]string{state}, views[container].Notes...), "; "))
	}
}

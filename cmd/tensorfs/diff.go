package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/store"
)

func (a *app) diff() *cobra.Command {
	var options store.DiffOptions
	command := &cobra.Command{
		Use:   "diff REF REF|PATH | diff CACHE",
		Short: "Compare two models, or prove that an original can be deleted",
		Long: `Compare two models, or prove that an original can be deleted.

Tensors are paired by name, and else by their values, as a model's are with
those of its GGUF.

With a PATH it reads both sides, and exits 0 only if deleting PATH would lose
nothing. A path wins over a name: write NAME@ID for the other. A model in an
adopted folder proves nothing, so after one a name wins.

With only a Hugging Face cache, it does the same for every model in that.`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: a.complete(nameArg|pathArg, nameArg|pathArg),
		RunE: a.withStore(func(ctx context.Context, s *store.Store, args []string) error {
			if len(args) == 1 {
				return a.proveCache(ctx, s, args[0], options)
			}
			if mayBePath(args[1]) && !comparesFolderModel(s, args[0], args[1]) {
				return a.prove(ctx, s, args[0], args[1], options)
			}
			difference, err := s.Diff(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			return a.report(difference, func() { printDifference(difference) })
		}),
	}
	command.Flags().StringArrayVar(&options.Exclude, "exclude", nil, "ignore what matches `GLOB` under PATH; may be repeated")
	command.Flags().BoolVar(&options.FollowLinks, "follow-links", false, "also compare the linked directories outside PATH that REF lacks")
	command.Flags().BoolVar(&options.DropXattrs, "drop-xattrs", false, "give up extended attributes, which no store keeps")
	command.Flags().BoolVar(&options.AssumeNoWriters, "assume-no-writers", false, "vouch that nothing writes to PATH where writers do not show, as on NFS or overlayfs")
	return a.withJSON(command)
}

// comparesFolderModel reports whether first lies in a folder and second is a model too, whose name is often its path.
func comparesFolderModel(s *store.Store, first, second string) bool {
	version, err := s.Resolve(first)
	if err == nil && version.Folder != "" {
		_, err = s.Resolve(second)
	}
	return err == nil && version.Folder != ""
}

// mayBePath reports whether an argument exists as a path, or cannot be a REF.
func mayBePath(arg string) bool {
	_, err := os.Lstat(arg)
	name, _, _ := strings.Cut(arg, "@")
	return err == nil || store.CheckName(name) != nil
}

func (a *app) prove(ctx context.Context, s *store.Store, ref, path string, options store.DiffOptions) error {
	var finish func()
	options.Progress, finish = progress("comparing")
	proof, err := s.DiffPath(ctx, ref, path, options)
	if finish(); err != nil {
		return err
	}
	warnAll("", proof.Notices, proof.Doubts)
	if proof.Held && proof.Bytes == 0 {
		warn(path + " holds no data: if it should, it may be a disk that is not mounted")
	}
	if err := a.report(proof, func() {
		if printDifference(proof.Difference); proof.Held {
			say("%s holds every file under %s (%s read on both sides)", ref, path, size(proof.Bytes))
		}
	}); err != nil || proof.Held {
		return err
	}
	if len(proof.Doubts) > 0 {
		return fmt.Errorf("it is not proved that %s holds everything under the path %s: do not delete it", ref, path)
	}
	refusal := fmt.Errorf("%s does not hold everything under the path %s: do not delete it", ref, path)
	if other, err := s.Resolve(path); err == nil && path != ref {
		return errors.Join(refusal, fmt.Errorf("to compare with the stored model of that name, write %s", other.Ref()))
	}
	return refusal
}

func (a *app) proveCache(ctx context.Context, s *store.Store, path string, options store.DiffOptions) error {
	if !store.WasHubCache(path) {
		return usagef("%s is no Hugging Face cache, so diff needs two arguments", path)
	}
	var finish func()
	options.Progress, finish = progress("comparing")
	proof, err := s.DiffHubCache(ctx, path, options)
	if finish(); err != nil {
		return err
	}
	for _, revision := range proof.Revisions {
		warnAll(revision.Name+": ", revision.Notices, revision.Doubts)
	}
	warnAll("", proof.Notices)
	warnAll("not held: ", proof.Skipped)
	if err := a.report(proof, func() { printCacheProof(proof, path) }); err != nil || proof.Held {
		return err
	}
	return fmt.Errorf("the store does not hold everything in the cache %s: do not delete it", path)
}

func printCacheProof(proof store.CacheProof, path string) {
	for _, revision := range proof.Revisions {
		if revision.Held {
			say("held %s at %.12s (%s)", revision.Name, revision.Commit, size(revision.Bytes))
			continue
		}
		say("not held %s at %.12s", revision.Name, revision.Commit)
		printDifference(revision.Difference)
	}
	if proof.Held {
		say("the store holds everything in the cache %s (%s)", path, count(len(proof.Revisions), "revision"))
	}
}

func printDifference(difference store.Difference) {
	counts, bytes := map[store.Change]int{}, map[store.Change]int64{}
	t := newTable()
	for _, tensor := range difference.Tensors {
		counts[tensor.Change], bytes[tensor.Change] = counts[tensor.Change]+1, bytes[tensor.Change]+tensor.Bytes
		if tensor.Change != store.ChangeShared {
			t.row(tensor.Change, tensor.Name, size(tensor.Bytes), detail(tensor))
		}
	}
	t.flush()
	for _, file := range difference.Files {
		t.row("file "+file.Change, file.Path, file.Note)
	}
	t.flush()
	var totals []string
	for _, change := range []store.Change{store.ChangeAdded, store.ChangeRemoved, store.ChangeRenamed, store.ChangeChanged, store.ChangeShared} {
		totals = append(totals, fmt.Sprintf("%d %s (%s)", counts[change], change, size(bytes[change])))
	}
	if len(difference.Tensors) > 0 {
		say("tensors: %s", strings.Join(totals, ", "))
	}
}

func detail(tensor store.TensorChange) string {
	parts := tensor.Remarks()
	if f := tensor.Floats; f != nil {
		parts = append(parts, fmt.Sprintf("%.3g%% of elements, largest %.3g, relative %.3g", 100*f.Share, f.Largest, f.Relative))
		if f.NotFinite > 0 {
			parts = append(parts, fmt.Sprintf("%d not finite", f.NotFinite))
		}
	}
	return strings.Join(parts, ", ")
}

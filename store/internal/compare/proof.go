package compare

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/catalog"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/inspect"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/progress"
	"tensorfs/store/internal/repo"
	"tensorfs/store/internal/source"
	"tensorfs/store/internal/tree"
)

// Options adjusts a proof.
type Options struct {
	// Exclude holds the patterns that the add was given.
	Exclude  []string
	Progress progress.Func
}

// Proof says whether a path may be deleted.
type Proof struct {
	// Held is set if the version gives back everything under the path.
	Held bool `json:"held"`
	// Bytes is the size of the files under the path.
	Bytes int64 `json:"bytes"`
	// Difference has the version as its first side. It lists tensors only if Held is not set.
	Difference
}

// Prove reads every byte under path, and the same files from the store's disk.
func Prove(ctx context.Context, r *repo.Repo, ref, path string, options Options) (proof Proof, err error) {
	err = r.WithoutGC(func() error {
		version, err := catalog.Local(r).Resolve(ref)
		if err != nil {
			return err
		}
		if version.Name == "" {
			return errors.New(ref + " has been removed, and the next gc frees it: `tensorfs tag " + ref + " NAME` keeps it")
		}
		stored, err := tree.NewChecker(r).Listing(version.Layout)
		if err != nil {
			return err
		}
		proof, err = prove(ctx, r, stored, path, options)
		return err
	})
	return proof, err
}

func prove(ctx context.Context, r *repo.Repo, stored *tree.Listing, path string, options Options) (Proof, error) {
	files, err := source.Walk(path, options.Exclude, r.Dir())
	if err != nil {
		return Proof{}, err
	}
	if files.Contains(r.Dir()) {
		return Proof{}, fmt.Errorf("the store lies under %s, and would go with it: move the store elsewhere", path)
	}
	entries, unreadable, err := readBoth(ctx, tree.NewChecker(r), stored, files, progress.Counter(options.Progress, files.Size()))
	if err != nil {
		return Proof{}, err
	}
	now, err := source.Walk(path, options.Exclude, r.Dir())
	if err != nil {
		return Proof{}, err
	}
	if changes := files.Changes(now); len(changes) > 0 {
		return Proof{}, changes[0]
	}
	proof := Proof{Bytes: files.Size()}
	proof.Tensors = []TensorChange{}
	proof.Files = append(diffEntries(stored.Entries, entries), unreadable...)
	differs := slices.ContainsFunc(proof.Files, func(f FileChange) bool { return f.Change != ChangeRemoved })
	for _, skip := range files.Skipped {
		proof.Files = append(proof.Files, FileChange{ChangeAdded, skip.Path, "add skips it, as " + skip.Reason + "; --exclude leaves it out here too"})
	}
	proof.Held = !differs && len(files.Skipped) == 0
	if differs && len(unreadable) == 0 {
		proof.Tensors, err = diffWithFiles(ctx, r, stored.Layout, files, proof.Files)
	}
	return proof, err
}

// readBoth hashes each of files that stored may hold, while it checks the stored one.
// It returns the entries of files with those IDs, and what is damaged in the store.
func readBoth(
	ctx context.Context, checker tree.Checker, stored *tree.Listing, files *source.Tree, advance func(int64),
) (entries object.Snapshot, unreadable []FileChange, err error) {
	entries = slices.Clone(files.Entries)
	for j, entry := range entries {
		i, found := stored.Entries.Find(entry.Path)
		if !found || !entry.IsFile() || !stored.Entries[i].IsFile() || stored.Entries[i].Size != entry.Size {
			advance(entry.Size)
			continue
		}
		checked := make(chan error, 1)
		go func() { checked <- checker.Check(ctx, stored, i, advance) }()
		entries[j].ID, err = hashFile(files, entry.Path)
		checkErr := <-checked
		switch {
		case err != nil:
			return nil, nil, err
		case errors.Is(checkErr, blobs.ErrDamaged):
			unreadable = append(unreadable, FileChange{ChangeChanged, entry.Path, checkErr.Error()})
		case checkErr != nil:
			return nil, nil, checkErr
		}
	}
	return entries, unreadable, nil
}

func hashFile(dir format.Dir, path string) (object.ID, error) {
	f, err := dir.Open(path)
	if err != nil {
		return object.ID{}, err
	}
	defer f.Close()
	return tree.HashOf(io.NewSectionReader(f, 0, f.Size()))
}

func diffWithFiles(ctx context.Context, r *repo.Repo, layout object.ID, files *source.Tree, changed []FileChange) ([]TensorChange, error) {
	stored, err := tree.Local(r).Tree(layout)
	if err != nil {
		return nil, err
	}
	a, err := newSide(ctx, stored.Dir(), inspect.Stored(stored.Listing))
	if err != nil {
		return nil, err
	}
	inspection, err := inspect.Files(files)
	if err != nil {
		return nil, err
	}
	b, err := newSide(ctx, files, inspection)
	if err != nil {
		return nil, err
	}
	return diffTensors(ctx, a, b, changed)
}

// Package prove shows that the store holds all that lies under a path, so that it can be deleted.
package prove

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"tensorfs/store/internal/model/diff"
	"tensorfs/store/internal/model/inspect"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/progress"
	"tensorfs/store/internal/userfiles/walk"
)

// Options adjusts a proof.
type Options struct {
	// Exclude holds the patterns that the add was given.
	Exclude []string
	// FollowLinks enters every directory that a link leads to outside the path.
	// Without it, only those are entered that the version has.
	FollowLinks bool
	// DropXattrs gives up extended attributes, which no store keeps.
	DropXattrs bool
	// AssumeNoWriters is the caller's word that nothing writes to the files whose writers do not show.
	AssumeNoWriters bool
	Progress        progress.Func
}

// Proof says whether a path may be deleted.
type Proof struct {
	// Held is set if the version gives back everything under the path, and there are no Doubts.
	Held bool `json:"held"`
	// Bytes is the size of the files under the path.
	Bytes int64 `json:"bytes"`
	// Notices name what the version will not give back although Held may be
	// set: what was excluded, and the extended attributes that were given up.
	Notices []string `json:"notices"`
	// Doubts say why nothing could be proved: writers that cannot be ruled out, or a store in memory.
	Doubts []string `json:"doubts"`
	// Difference has the version as its first side. It lists tensors only if Held is not set.
	diff.Difference
}

// Path reads every byte under path, and the same files from the store's device.
func Path(ctx context.Context, r *repo.Repo, ref, path string, options Options) (proof Proof, err error) {
	err = WithProver(r, options, func(p *Prover) error {
		version, err := names.Local(r).Resolve(ref)
		if err != nil {
			return err
		}
		if version.Name == "" {
			return errors.New(ref + " has been removed, and the next gc frees it: `tensorfs tag " + ref + " NAME` keeps it")
		}
		found, err := p.Compare(ctx, version, path)
		if err != nil {
			return err
		}
		if err := p.Recheck(); err != nil {
			return err
		}
		proof = found.ofAll()
		if found.differs && !found.damaged {
			proof.Tensors, err = diffWithFiles(ctx, r, version.Layout, found.Original.Tree, proof.Files)
		}
		return err
	})
	return proof, err
}

// ofAll is the proof for someone who will also delete what the walk left out.
func (f Finding) ofAll() Proof {
	proof := f.Proof
	for _, skip := range f.Original.Skipped {
		if skip.Empty {
			proof.Notices = append(proof.Notices, skip.Path+" will not come back: "+skip.Reason+", and keeps no bytes")
			continue
		}
		proof.Held = false
		proof.Files = append(proof.Files, diff.FileChange{Change: diff.ChangeAdded, Path: skip.Path, Note: "add skips it, as " + skip.Reason + "; --exclude leaves it out here too"})
	}
	for _, path := range f.Original.Excluded {
		proof.Notices = append(proof.Notices, path+" is excluded, and will not come back")
	}
	return proof
}

func diffWithFiles(ctx context.Context, r *repo.Repo, layout object.ID, files *walk.Tree, changed []diff.FileChange) ([]diff.TensorChange, error) {
	stored, err := read.Local(r).Tree(layout)
	if err != nil {
		return nil, err
	}
	a, err := diff.NewSide(ctx, stored.Dir(), inspect.Stored(stored.Listing))
	if err != nil {
		return nil, err
	}
	inspection, err := inspect.Files(files)
	if err != nil {
		return nil, err
	}
	b, err := diff.NewSide(ctx, files, inspection)
	if err != nil {
		return nil, err
	}
	return diff.Tensors(ctx, a, b, changed)
}

// Objections returns what stands against deleting, or nil. It names only the first few things.
func (p Proof) Objections() error {
	const most = 10
	var errs []error
	for _, doubt := range p.Doubts {
		errs = append(errs, errors.New(doubt))
	}
	for _, file := range p.Files {
		if isLoss(file) {
			errs = append(errs, fmt.Errorf("%s: %s", file.Path, cmp.Or(file.Note, "the store does not have it as it is now")))
		}
	}
	return errors.Join(errs[:min(len(errs), most)]...)
}

package compare

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"tensorfs/store/internal/catalog"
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
	Difference
}

// Prove reads every byte under path, and the same files from the store's device.
func Prove(ctx context.Context, r *repo.Repo, ref, path string, options Options) (proof Proof, err error) {
	err = WithProver(r, options, func(p *Prover) error {
		version, err := catalog.Local(r).Resolve(ref)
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
		proof.Files = append(proof.Files, FileChange{ChangeAdded, skip.Path, "add skips it, as " + skip.Reason + "; --exclude leaves it out here too"})
	}
	for _, path := range f.Original.Excluded {
		proof.Notices = append(proof.Notices, path+" is excluded, and will not come back")
	}
	return proof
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

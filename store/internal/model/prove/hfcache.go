package prove

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/model/diff"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/userfiles/hfcache"
	"tensorfs/store/internal/userfiles/safedelete"
	"tensorfs/store/internal/userfiles/walk"
	"tensorfs/store/realpath"
)

// CacheProof says whether a Hugging Face cache may be deleted.
type CacheProof struct {
	// Held is set if every revision is held, and nothing is Skipped.
	Held bool `json:"held"`
	// Revisions has those that the store has a version of.
	Revisions []RevisionProof `json:"revisions"`
	// Skipped says what else the cache has that the store does not.
	Skipped []string `json:"skipped"`
	// Notices name what else will not come back although Held may be set.
	Notices []string `json:"notices"`
}

// RevisionProof is the proof of one revision. It lists no tensors.
type RevisionProof struct {
	Name   string `json:"name"`
	Commit string `json:"commit"`
	Proof
}

// HFCache proves each revision in a cache against the version of its name and commit.
func HFCache(ctx context.Context, r *repo.Repo, path string, options Options) (proof CacheProof, err error) {
	root, err := realpath.Existing(path)
	if err != nil {
		return CacheProof{}, err
	}
	if !hfcache.WasOne(path) {
		return CacheProof{}, fmt.Errorf("%s is no Hugging Face cache: name the model that should hold it, as in `tensorfs diff NAME PATH`", path)
	}
	err = WithProver(r, options, func(p *Prover) error {
		if err := p.CheckApart(ctx, root); err != nil {
			return err
		}
		cache, err := hfcache.Read(path, options.Exclude)
		if err != nil {
			return err
		}
		proof = CacheProof{Revisions: []RevisionProof{}, Skipped: append([]string{}, cache.Skipped...), Notices: append([]string{}, cache.Notices...)}
		for _, repository := range cache.Repositories {
			if err := p.compareRepository(ctx, repository, &proof); err != nil {
				return err
			}
		}
		for _, blob := range cache.Unlinked {
			found, err := p.CompareBlob(ctx, blob)
			switch {
			case err != nil:
				return err
			case found == nil:
				proof.Skipped = append(proof.Skipped, blob.SkipLine())
			case !found.Held:
				proof.Skipped = append(proof.Skipped, found.Objections().Error())
			default:
				proof.Notices = append(proof.Notices, found.Notices...)
			}
		}
		if now, err := hfcache.Read(path, options.Exclude); err != nil {
			return err
		} else if !reflect.DeepEqual(now, cache) {
			return walk.Changed(path)
		}
		return p.Recheck()
	})
	if err != nil {
		return CacheProof{}, err
	}
	proof.Held = len(proof.Skipped) == 0 && !slices.ContainsFunc(proof.Revisions, func(p RevisionProof) bool { return !p.Held })
	return proof, nil
}

func (p *Prover) compareRepository(ctx context.Context, repository hfcache.Repository, proof *CacheProof) error {
	for _, revision := range repository.Revisions {
		one, err := p.compareRevision(ctx, repository.Name, revision)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			proof.Skipped = append(proof.Skipped, fmt.Sprintf("%s at %s: %v", repository.Name, filepath.Base(revision.Dir), err))
			continue
		}
		proof.Revisions = append(proof.Revisions, RevisionProof{repository.Name, revision.Commit, one})
	}
	return nil
}

func (p *Prover) compareRevision(ctx context.Context, name string, revision hfcache.Revision) (Proof, error) {
	version, err := VersionOfCommit(p.repo, name, revision.Commit)
	if err != nil {
		return Proof{}, err
	}
	found, err := p.Compare(ctx, version, revision.Dir)
	if err != nil {
		return Proof{}, err
	}
	proof := found.ofAll()
	for _, ref := range revision.Refs {
		if !slices.Contains(version.Refs, ref) {
			proof.Notices = append(proof.Notices, "the store does not have the ref "+ref+" for this commit, so that will not come back")
		}
	}
	return proof, nil
}

// CompareBlob proves that a blob is a copy of a file in one of the versions that have
// been compared. It returns nil if it is not. The finding has no Version.
func (p *Prover) CompareBlob(ctx context.Context, blob hfcache.UnlinkedBlob) (*Finding, error) {
	if stored, _ := p.findFile(func(e object.Entry) bool { return e.Size == blob.Size }); stored == nil {
		return nil, nil
	}
	watched, err := p.watcher.Watch(ctx, blob.Path, walk.Options{})
	if err != nil {
		return nil, err
	}
	name := filepath.Base(blob.Path)
	if watched.IsDir {
		return nil, walk.Changed(blob.Path)
	}
	id, err := watched.Hash(ctx, name)
	if err != nil {
		return nil, err
	}
	stored, i := p.findFile(func(e object.Entry) bool { return e.ID == id })
	if stored == nil || watched.HasWriter(name) {
		return nil, nil
	}
	if err := p.checkOnce(ctx, stored, i, func(int64) {}); errors.Is(err, chunks.ErrDamaged) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	p.unlinked = append(p.unlinked, watched)
	found := &Finding{Original: watched}
	return found, p.conclude(&found.Proof, watched)
}

// findFile searches the versions that have been compared. It returns a nil listing if none has such a file.
func (p *Prover) findFile(match func(object.Entry) bool) (*read.Listing, int) {
	for _, found := range p.findings {
		if i := slices.IndexFunc(found.stored.Entries, func(e object.Entry) bool { return e.IsFile() && match(e) }); i >= 0 {
			return found.stored, i
		}
	}
	return nil, 0
}

// withoutLostBlobs drops the changes at those dangling links of a revision whose files an earlier import has stored.
func withoutLostBlobs(changes []diff.FileChange, stored *read.Listing, watched *safedelete.Tree) []diff.FileChange {
	return slices.DeleteFunc(changes, func(change diff.FileChange) bool {
		i, found := stored.Entries.Find(change.Path)
		return found && stored.Entries[i].IsFile() &&
			slices.ContainsFunc(watched.DeadLinks, func(link *format.Damage) bool { return link.Path == change.Path })
	})
}

// ErrNoVersion occurs when a name has no version of a commit.
var ErrNoVersion = errors.New("the store has no version of this commit: add the cache")

// VersionOfCommit returns the newest version that a name has of an upstream commit.
func VersionOfCommit(r *repo.Repo, name, commit string) (names.Version, error) {
	h, err := r.Latest.History(name)
	if err != nil {
		return names.Version{}, err
	}
	if version, found := names.OfCommit(h, commit); found {
		return names.NewVersion(name, version), nil
	}
	return names.Version{}, ErrNoVersion
}

package prove

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tensorfs/store/internal/model/diff"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/progress"
	"tensorfs/store/internal/userfiles/safedelete"
	"tensorfs/store/internal/userfiles/volume"
	"tensorfs/store/internal/userfiles/walk"
)

// Prover compares paths with versions, and keeps watch on both. What it has
// found stands only once Recheck has passed.
type Prover struct {
	repo    *repo.Repo
	options Options
	checker read.Checker
	extent  *volume.Extent
	watcher *safedelete.Watcher

	findings []Finding
	unlinked []*safedelete.Tree
	// sound has the stored files that have been read, as revisions share most of theirs.
	sound map[string]bool
}

// WithProver runs fn while gc waits. The watch ends when fn returns.
func WithProver(r *repo.Repo, options Options, fn func(*Prover) error) error {
	return r.WithoutGC(func() error {
		extent, err := volume.ExtentOf(r.Dir())
		if err != nil {
			return err
		}
		watcher := safedelete.NewWatcher(r.Dir(), extent)
		defer watcher.Close()
		return fn(&Prover{repo: r, options: options, checker: read.NewChecker(r), extent: extent, watcher: watcher, sound: map[string]bool{}})
	})
}

// Finding is what Compare found. Its Proof disregards what was skipped or excluded.
type Finding struct {
	Proof
	Version  names.Version
	Original *safedelete.Tree

	stored *read.Listing
	// differs is set if the two sides have other content, and damaged if the store's cannot be read.
	differs, damaged bool
}

// CheckApart fails if the store and a real path overlap.
func (p *Prover) CheckApart(ctx context.Context, path string) error {
	return p.extent.CheckApart(ctx, path)
}

// Compare reads the files under path and those of version, each from its device.
func (p *Prover) Compare(ctx context.Context, version names.Version, path string) (Finding, error) {
	stored, err := p.checker.Listing(version.Layout)
	if err != nil {
		return Finding{}, err
	}
	follow := func(link string) bool {
		i, found := stored.Entries.Find(link)
		return p.options.FollowLinks || found && stored.Entries[i].Type == object.Directory
	}
	watched, err := p.watcher.Watch(ctx, path, walk.Options{Exclude: p.options.Exclude, Follow: follow})
	if err != nil {
		return Finding{}, err
	}
	entries, damage, err := p.readBoth(ctx, stored, watched)
	if err != nil {
		return Finding{}, err
	}
	found := Finding{Version: version, Original: watched, stored: stored, damaged: len(damage) > 0}
	found.Bytes, found.Tensors, found.Files = watched.Size(), []diff.TensorChange{}, diff.Entries(stored.Entries, entries)
	if version.Commit != "" {
		found.Files = withoutLostBlobs(found.Files, stored, watched)
	}
	found.differs = slices.ContainsFunc(found.Files, isLoss)
	found.Files = append(found.Files, damage...)
	for _, path := range watched.Paths() {
		if watched.HasWriter(path) {
			found.Files = append(found.Files, diff.FileChange{Change: diff.ChangeChanged, Path: path, Note: "it is open for writing: wait until nothing writes to it"})
		}
	}
	if err := p.conclude(&found.Proof, watched); err != nil {
		return Finding{}, err
	}
	p.findings = append(p.findings, found)
	return found, nil
}

// conclude adds to proof what stands against deleting watched apart from its bytes, and sets Held.
func (p *Prover) conclude(proof *Proof, watched *safedelete.Tree) error {
	attributes, err := watched.Attributes()
	if err != nil {
		return err
	}
	proof.Notices, proof.Doubts = []string{}, []string{}
	for _, path := range slices.Sorted(maps.Keys(attributes)) {
		names := strings.Join(attributes[path], ", ")
		if p.options.DropXattrs {
			proof.Notices = append(proof.Notices, "the extended attributes of "+path+" will not come back: "+names)
			continue
		}
		note := "no store keeps its extended attributes (" + names + "): --drop-xattrs gives them up"
		proof.Files = append(proof.Files, diff.FileChange{Change: diff.ChangeChanged, Path: path, Note: note})
	}
	if !p.options.AssumeNoWriters {
		for _, doubt := range watched.Doubts() {
			proof.Doubts = append(proof.Doubts, doubt+": stop whatever may write, and run `tensorfs diff --assume-no-writers`")
		}
	}
	if err := checkLasting(p.repo); err != nil {
		proof.Doubts = append(proof.Doubts, err.Error()+": use a store on a disk")
	}
	proof.Held = len(proof.Doubts) == 0 && !slices.ContainsFunc(proof.Files, isLoss)
	return nil
}

// readBoth hashes each watched file that stored may hold, while it checks the stored one.
// It returns the watched entries with those IDs, and what is damaged in the store.
func (p *Prover) readBoth(ctx context.Context, stored *read.Listing, watched *safedelete.Tree) (entries object.Snapshot, damage []diff.FileChange, err error) {
	advance := progress.Counter(p.options.Progress, watched.Size())
	entries = slices.Clone(watched.Entries)
	for j, entry := range entries {
		i, found := stored.Entries.Find(entry.Path)
		if !found || !entry.IsFile() || !stored.Entries[i].IsFile() || stored.Entries[i].Size != entry.Size {
			advance(entry.Size)
			continue
		}
		checked := make(chan error, 1)
		go func() { checked <- p.checkOnce(ctx, stored, i, advance) }()
		entries[j].ID, err = watched.Hash(ctx, entry.Path)
		checkErr := <-checked
		switch {
		case err != nil:
			return nil, nil, err
		case errors.Is(checkErr, chunks.ErrDamaged):
			damage = append(damage, diff.FileChange{Change: diff.ChangeChanged, Path: entry.Path, Note: checkErr.Error()})
		case checkErr != nil:
			return nil, nil, checkErr
		}
	}
	return entries, damage, nil
}

func (p *Prover) checkOnce(ctx context.Context, stored *read.Listing, i int, advance func(int64)) error {
	key := fmt.Sprint(stored.Entries[i].ID, stored.Cuts[i].Spans)
	if p.sound[key] {
		advance(stored.Entries[i].Size)
		return nil
	}
	err := checkStored(ctx, p.repo, p.checker, stored, i, advance)
	p.sound[key] = err == nil
	return err
}

// Recheck fails if a path has changed since it was compared, or a version has been removed.
func (p *Prover) Recheck() error {
	for _, blob := range p.unlinked {
		if err := blob.Recheck(); err != nil {
			return err
		}
	}
	for _, found := range p.findings {
		if err := found.Original.Recheck(); err != nil {
			return err
		}
		_, err := names.Local(p.repo).Resolve(found.Version.Name + "@" + found.Version.Snapshot.String())
		if errors.Is(err, chunks.ErrNotFound) {
			return fmt.Errorf("%s was removed meanwhile: add it again", found.Version.Ref())
		} else if err != nil {
			return err
		}
	}
	return nil
}

// isLoss reports whether a change from the version to the path stands against deleting the path.
func isLoss(change diff.FileChange) bool { return change.Change != diff.ChangeRemoved }

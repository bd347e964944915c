package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/model/prove"
	"tensorfs/store/internal/userfiles/hfcache"
	"tensorfs/store/internal/userfiles/inuse"
	"tensorfs/store/internal/userfiles/safedelete"
	"tensorfs/store/internal/userfiles/volume"
	"tensorfs/store/internal/userfiles/walk"
	"tensorfs/store/realpath"
)

// MovedCache is the result of moving a Hugging Face cache. What is Skipped is still in the cache.
type MovedCache struct {
	add.Imported
	Deleted safedelete.Deleted `json:"deleted"`
}

// cacheMover moves one cache.
type cacheMover struct {
	Mover
	path  string
	blobs *blobLinks
	// first is what the cache had before anything was moved.
	first  hfcache.Cache
	result MovedCache
}

// HFCache moves a cache model by model, so that each makes room for the next.
// A model that cannot be added or proved stays whole, and is listed as skipped.
func (m Mover) HFCache(ctx context.Context, path string) (MovedCache, error) {
	if m.Options.DryRun {
		imported, err := add.HFCache(ctx, m.Repo, m.Shown, path, m.Options)
		return MovedCache{Imported: imported}, err
	}
	c := &cacheMover{Mover: m, path: path}
	c.result.Added, c.result.Skipped, c.result.Notices = []add.Added{}, []string{}, []string{}
	err := c.run(ctx)
	return c.result, err
}

func (c *cacheMover) run(ctx context.Context) error {
	root, err := realpath.Existing(c.path)
	if err != nil {
		return err
	}
	extent, err := volume.ExtentOf(c.Repo.Dir())
	if err != nil {
		return err
	}
	if err := extent.CheckApart(ctx, root); err != nil {
		return err
	}
	if err := c.prepare(ctx, c.path); err != nil {
		return err
	}
	if c.first, err = add.ReadHFCache(c.path, c.Options); err != nil {
		return err
	}
	if c.blobs, err = surveyLinks(ctx, root); err != nil {
		return err
	}
	var emptied []string
	for _, repository := range c.first.Repositories {
		err := c.moveRepository(ctx, repository.Dir)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			cause := strings.ReplaceAll(err.Error(), "\n", "; ")
			c.result.Skipped = append(c.result.Skipped, repository.Name+": "+cause)
			continue
		}
		emptied = append(emptied, repository.Dir)
	}
	for _, dir := range slices.Concat(emptied, hfcache.EmptyRepositories(c.path)) {
		if err := c.pruneIfBare(dir); err != nil {
			return err
		}
	}
	return c.noteRest(emptied)
}

// noteRest lists what the cache still has outside any revision, and the
// revisions that are left in the repositories that were moved without an error.
func (c *cacheMover) noteRest(moved []string) error {
	rest, err := hfcache.Read(c.path, c.Options.Exclude)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	c.result.Skipped, c.result.Notices = append(c.result.Skipped, rest.Skipped...), append(c.result.Notices, rest.Notices...)
	for _, blob := range rest.Unlinked {
		c.result.Skipped = append(c.result.Skipped, blob.SkipLine())
	}
	for _, repository := range rest.Repositories {
		for _, revision := range repository.Revisions {
			if slices.Contains(moved, repository.Dir) && !c.isEmptied(revision.Dir) {
				c.result.Skipped = append(c.result.Skipped, c.whyLeft(revision.Dir))
			}
		}
	}
	return err
}

func (c *cacheMover) whyLeft(revision string) string {
	dir, _ := realpath.Existing(revision) // no link needs what has gone
	if link := c.blobs.neededBy(dir, nil); link != "" {
		return revision + " stays, as the link " + link + " needs it: delete that link, and move again"
	}
	return revision + " still has files: delete any link in the cache that leads to them, and move again"
}

// readRepository lists one repository as it is now, since those before it may have taken hours.
func (c *cacheMover) readRepository(dir string) (hfcache.Repository, error) {
	cache, err := hfcache.ReadPart(c.path, dir, c.Options.Exclude)
	if err != nil {
		return hfcache.Repository{}, err
	}
	if len(cache.Repositories) != 1 {
		return hfcache.Repository{}, walk.Changed(dir)
	}
	return cache.Repositories[0], nil
}

func (c *cacheMover) moveRepository(ctx context.Context, dir string) error {
	repository, err := c.readRepository(dir)
	if err != nil {
		return err
	}
	var added []*add.Added
	defer func() {
		for _, one := range added {
			c.result.Added = append(c.result.Added, *one)
		}
	}()
	var paths []string
	for _, revision := range repository.Revisions {
		one, err := c.addRevision(ctx, repository, revision)
		if err != nil {
			return fmt.Errorf("at %s: %w", filepath.Base(revision.Dir), err)
		}
		added, paths = append(added, &one), append(paths, revision.Dir)
	}
	// Some notes can be told only while the revisions are there.
	notes, err := notesOf(repository)
	if err != nil {
		return err
	}
	err = c.prove(ctx, added, paths, func(p *prove.Prover, trees []*safedelete.Tree) error {
		unlinked, err := c.proveUnlinked(ctx, p, dir)
		if err == nil {
			err = c.checkStill(repository, trees)
		}
		if err == nil {
			err = p.Recheck()
		}
		if err != nil {
			return notProved(dir, err)
		}
		return c.deleteRevisions(ctx, repository, trees, unlinked, added)
	})
	if err != nil {
		return withCureForMark(err, dir)
	}
	return c.deleteNotes(ctx, repository, notes)
}

// proveUnlinked returns the repository's own and the shared blobs that are copies of its files.
func (c *cacheMover) proveUnlinked(ctx context.Context, p *prove.Prover, dir string) (proved []safedelete.Name, err error) {
	for _, blob := range c.first.Unlinked {
		isOurs := isUnder(dir, blob.Path) || isUnder(filepath.Join(filepath.Dir(dir), "blobs"), blob.Path)
		if _, err := os.Lstat(blob.Path); !isOurs || err != nil {
			continue
		}
		found, err := p.CompareBlob(ctx, blob)
		if err != nil {
			return nil, err
		} else if found != nil && found.Held {
			names, _ := found.Original.Names()
			proved = append(proved, names...)
		}
	}
	return proved, nil
}

// addRevision stores a revision, unless it is only what an earlier move has left of one.
func (c *cacheMover) addRevision(ctx context.Context, repository hfcache.Repository, revision hfcache.Revision) (add.Added, error) {
	name := cmp.Or(c.Options.Name, repository.Name)
	if safedelete.IsMarked(repository.Dir) || c.isEmptied(revision.Dir) {
		if version, err := prove.VersionOfCommit(c.Repo, name, revision.Commit); !errors.Is(err, prove.ErrNoVersion) {
			return resumed(version, err)
		}
	}
	return add.Revision(ctx, c.Repo, c.Shown, name, revision, c.Options)
}

// checkStill fails if the repository is in use beyond its revisions' files, or lies where nothing may be deleted.
func (c *cacheMover) checkStill(repository hfcache.Repository, trees []*safedelete.Tree) error {
	now, err := c.readRepository(repository.Dir)
	if err != nil {
		return err
	}
	if !reflect.DeepEqual(now.Revisions, repository.Revisions) {
		return walk.Changed(repository.Dir)
	}
	blobs, _ := os.ReadDir(filepath.Join(repository.Dir, "blobs")) // a copied cache has none
	for _, blob := range blobs {
		if path := filepath.Join(repository.Dir, "blobs", blob.Name()); inuse.HasWriter(path) {
			return fmt.Errorf("%s %w: wait until the download ends", path, inuse.ErrWriter)
		}
	}
	dirs := []string{repository.Dir}
	for _, t := range trees {
		dirs = append(dirs, t.Dir())
	}
	for _, dir := range dirs {
		if err := c.checkPlace(dir); err != nil {
			return err
		}
	}
	return nil
}

// checkPlace fails if links make dir a part of something outside the cache, or of something excluded.
func (c *cacheMover) checkPlace(dir string) error {
	resolved, err := realpath.Existing(dir)
	if err != nil {
		return err
	}
	if !isUnder(c.blobs.root, resolved) {
		return fmt.Errorf("a link leads to %s, which lies outside the cache: move it from there", resolved)
	}
	for _, excluded := range c.first.Excluded {
		if kept, err := realpath.Existing(excluded); err == nil && isUnder(kept, resolved) {
			return fmt.Errorf("a link joins it to %s, which is excluded: exclude both, or delete the link", excluded)
		}
	}
	return nil
}

func (c *cacheMover) deleteRevisions(ctx context.Context, repository hfcache.Repository, trees []*safedelete.Tree, unlinked []safedelete.Name, added []*add.Added) error {
	var own, targets []safedelete.Name
	var dirs []string
	for i, t := range trees {
		itsOwn, itsTargets := t.Names()
		own, targets, dirs = append(own, itsOwn...), append(targets, itsTargets...), append(dirs, t.Directories()...)
		// A revision may be only a link to another, such as snapshots/main.
		if entry, err := nameOf(repository.Revisions[i].Dir); err != nil {
			return err
		} else if entry.IsLink() {
			own = append(own, entry)
		}
	}
	dir, err := realpath.Existing(repository.Dir)
	if err != nil {
		return err
	}
	// Unlinked blobs go first: once the revisions have gone, nothing shows that they are copies.
	going := slices.Concat(c.blobs.free(dir, nil, unlinked), c.blobs.free(dir, own, targets))
	if len(added) > 0 {
		noteTargetsThatStay(added[len(added)-1], slices.Concat(own, targets), going)
	}
	if err := c.count(c.Deleter.DeleteIn(ctx, dir, withManifests(going))); err != nil {
		return err
	}
	return c.Deleter.Prune(dirs)
}

func (c *cacheMover) count(deleted safedelete.Deleted, err error) error {
	c.result.Deleted.Files += deleted.Files
	c.result.Deleted.Bytes += deleted.Bytes
	return err
}

// pruneIfBare removes a repository that has only directories left. Any other
// keeps them, as the client takes one without snapshots/ for corrupt.
func (c *cacheMover) pruneIfBare(dir string) error {
	dir, err := realpath.Existing(dir)
	if err != nil || !isUnder(c.blobs.root, dir) {
		return nil // it is gone already, or not ours
	}
	var dirs []string
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			dirs = nil
			return fs.SkipAll
		}
		dirs = append(dirs, path)
		return nil
	})
	return c.Deleter.Prune(dirs)
}

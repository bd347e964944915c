//go:build linux

package adopt

import (
	"context"
	"path"
	"slices"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/capture"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/userfiles/volume"
)

// staysPlain reports whether a file has been found to hold no tensors, and is too small for that.
func (f *Folder) staysPlain(c candidate, settings Settings) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	ctime, found := f.withoutTensors[c.ID]
	return found && ctime == c.Ctime && c.Size < settings.MinSizeWithoutTensors
}

// worthAbsorbing drops from files those that are too small unless they hold tensors, and hold none.
func (f *Folder) worthAbsorbing(ctx context.Context, finder *finder, files []candidate, settings Settings) []candidate {
	return slices.DeleteFunc(files, func(c candidate) bool {
		if c.Size >= settings.MinSizeWithoutTensors || ctx.Err() != nil {
			return false
		}
		if f.staysPlain(c, settings) {
			return true
		}
		// Of a file that cannot be opened, absorbing says why.
		if holds, err := finder.holdsTensors(c.Path); holds || err != nil {
			return false
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.withoutTensors[c.ID] = c.Ctime
		return true
	})
}

// forgetTensorChecks drops what is known of files that are gone. It needs f.mu.
func (f *Folder) forgetTensorChecks(s *scan) {
	kept := map[backing.ID]stub.Time{}
	for _, c := range s.large {
		if ctime, found := f.withoutTensors[c.ID]; found {
			kept[c.ID] = ctime
		}
	}
	f.withoutTensors = kept
}

// bringBackSmallFiles undoes the absorbing of files that would now stay plain, as far as there is room.
func (f *Folder) bringBackSmallFiles(ctx context.Context, s *scan) error {
	var small []*fileState
	for _, seen := range s.items {
		if seen.inFolder && seen.size < s.settings.MinSizeWithoutTensors {
			small = append(small, seen)
		}
	}
	slices.SortFunc(small, func(a, b *fileState) int { return comparePaths(a.path, b.path) })
	// The copies of their stubs work for as long as a version has the content.
	if _, err := f.commit(ctx, capture.Removals, nil); err != nil {
		return err
	}
	finder, finished := f.newFinder(), true
	for _, seen := range small {
		if err := ctx.Err(); err != nil {
			return err
		}
		holds, err := finder.holdsTensors(seen.path)
		if free, total := volume.Space(f.Anchor()); err == nil && !holds && free-seen.room < total/20 {
			finished = false
		} else if err == nil && !holds {
			err = f.withNode(seen.path, func(n *Node) error { return n.WhilePlain(Whole, nil, func() error { return nil }) })
		}
		finished = finished && err == nil // a later round tries again
	}
	if !finished {
		return nil
	}
	return changeEntry(f.repo, f.id, func(e *entry) { e.HasSmallFiles = false })
}

// comparePaths keeps the files of one directory together, so that a finder reads its manifests once.
func comparePaths(a, b string) int {
	return slices.Compare([]string{path.Dir(a), a}, []string{path.Dir(b), b})
}

// withNode runs use on the node at name, and then forgets it as the kernel would.
func (f *Folder) withNode(name string, use func(*Node) error) error {
	if name == "." {
		return use(f.Node(RootNumber))
	}
	return f.withNode(path.Dir(name), func(dir *Node) error {
		n, _, err := dir.Lookup(path.Base(name))
		if err != nil {
			return err
		}
		defer n.Forget(1)
		return use(n)
	})
}

//go:build linux

package adopt

import (
	"cmp"
	"slices"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/model/relative"
	"tensorfs/store/internal/userfiles/volume"
)

// sortToAbsorb has each small file make room for a larger one. Among equals the older is the likelier base.
// Where there is room for any of them, quantized and converted files wait for their sources.
func (f *Folder) sortToAbsorb(due []candidate) {
	if len(due) < 2 {
		return
	}
	slices.SortFunc(due, func(a, b candidate) int { return cmp.Or(cmp.Compare(a.Size, b.Size), a.Mtime.Compare(b.Mtime)) })
	target := f.repo.Dir()
	if exists, _ := f.repo.Exists(); !exists { // in a dry run
		target = f.path
	}
	if largest := due[len(due)-1].Size; volume.Free(target) < largest+largest/8 {
		return
	}
	const leastWorthWaiting = 1 << 20
	finder, turns := finder{dir: f.dir, reader: f.reader, noManifests: true}, map[backing.ID]int{}
	for _, c := range due {
		if c.Size < leastWorthWaiting {
			continue
		}
		if part, err := finder.partAt(c.Path); err == nil { // or absorbing says why not
			turns[c.ID] = relative.Turn(part.Format, part.Tensors)
		}
	}
	slices.SortStableFunc(due, func(a, b candidate) int { return cmp.Compare(turns[a.ID], turns[b.ID]) })
}

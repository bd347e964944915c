package usage

import (
	"path"

	"tensorfs/store/internal/backup/local"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
)

// evicted stands among the directories for the packs that only the backup has.
const evicted = "evicted"

// sizeDirs returns what the files in each of the store's directories take.
func (m *meter) sizeDirs() (sizes map[string]int64, err error) {
	sizes = map[string]int64{}
	for _, dir := range []string{".", journal.Dir, pack.Dir, pack.ParityDir, pack.OutlineDir, repo.WarmDir} {
		if sizes[dir], err = m.sizeOf(dir, dir == repo.WarmDir); err != nil {
			return nil, err
		}
	}
	sizes[evicted], err = local.EvictedSize(m.repo)
	return sizes, err
}

// noteDirs adds the figures that come from those sizes.
func (m *meter) noteDirs(sizes map[string]int64) {
	c := m.result
	if m.hidesFolders { // the store's files would tell of them
		c.OnDisk = c.Stored
		return
	}
	c.Warm = sizes[repo.WarmDir]
	c.Parity = sizes[pack.ParityDir]
	c.Index = sizes["."] + sizes[journal.Dir] + sizes[pack.OutlineDir]
	c.Evicted = sizes[evicted]
	c.Dead = max(0, sizes[pack.Dir]+c.Evicted-c.Stored)
	c.OnDisk = c.Stored + c.Dead + c.Warm + c.Index + c.Parity - c.Evicted
}

// sizeOf sums the files in a directory, and if deep those at any depth below it.
func (m *meter) sizeOf(dir string, deep bool) (total int64, _ error) {
	entries, err := m.repo.Disk.List(dir)
	if err != nil {
		return 0, err
	}
	for _, entry := range entries {
		if deep && entry.IsDir() {
			below, err := m.sizeOf(path.Join(dir, entry.Name()), deep)
			if err != nil {
				return 0, err
			}
			total += below
		} else if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			total += info.Size()
		}
	}
	return total, nil
}

package neuron

import (
	"maps"
	"path"
	"slices"
	"strings"

	"tensorfs/store"
)

// Status is the state of a catalogue and of this host's scratch layer.
type Status struct {
	Features int `json:"features"`
	// Files counts the directories of features.
	Files   int `json:"feature_files"`
	Entries int `json:"entries"`
	Records int `json:"records"`
	// Size is that of all those files, before deduplication and compression.
	Size int64 `json:"bytes"`
	// Scratch lists the entries of the scratch layer. A mount is about to store a Good one.
	Scratch []Verdict `json:"scratch"`
	// Stray lists the files of the scratch layer that lie in no entry, and so are never stored.
	Stray []string `json:"stray"`
}

// Status counts what is stored, and judges what is not.
func (c *Catalogue) Status() (status Status, err error) {
	// The scratch layer comes first, so that an entry which leaves it is counted.
	if status.Scratch, err = c.cache().verdicts(); err != nil {
		return status, err
	}
	if status.Stray, err = c.cache().strays(".", []string{}); err != nil {
		return status, err
	}
	for _, err := range c.store.Items(featureKind, "") {
		if status.Features++; err != nil {
			return status, err
		}
	}
	trees, err := c.Files(Filter{})
	if err != nil {
		return status, err
	}
	entries, err := c.Entries(Filter{})
	if err != nil {
		return status, err
	}
	for _, entry := range entries {
		if entry.Layout.IsZero() {
			status.Records++
		}
	}
	for _, entry := range slices.Concat(trees, entries) {
		status.Size += entry.Size
	}
	status.Files, status.Entries = len(trees), len(entries)-status.Records
	return status, nil
}

func (c *Cache) verdicts() ([]Verdict, error) {
	verdicts := []Verdict{}
	err := c.eachEntry(".", func(key string) error {
		s, err := c.survey(key)
		if err != nil || isRecord(key) || len(s.tree) <= 1 { // each lookup leaves an empty directory
			return err
		}
		verdict, err := s.judge()
		if err == nil {
			verdicts = append(verdicts, verdict)
		} else if isGone(err) {
			return nil
		}
		return err
	})
	slices.SortFunc(verdicts, func(a, b Verdict) int { return strings.Compare(a.Path, b.Path) })
	return verdicts, err
}

// strays appends the stray files below dir to found.
func (c *Cache) strays(dir string, found []string) ([]string, error) {
	children, err := c.scratch.list(dir)
	for _, child := range slices.Sorted(maps.Keys(children)) {
		name, mode := path.Join(dir, child), children[child]
		switch _, _, isModule := moduleOf(name); {
		case err != nil || isModule && mode.IsDir() || isRecord(name):
		case mode.IsDir():
			found, err = c.strays(name, found)
		case mode != whiteout && name != "lock": // older runtimes leave that one at every lookup
			found = append(found, name)
		}
	}
	return found, err
}

// RemoveFailures clears this host's failed entries and those with a flawed
// file, so that they are compiled again. An empty version means all of them.
func (c *Catalogue) RemoveFailures(version string, options store.RemoveOptions) (Removed, error) {
	cache, removed := c.cache(), Removed{[]string{}, []string{}, []string{}}
	verdicts, err := cache.verdicts()
	for _, verdict := range verdicts {
		key := verdict.Path
		if err != nil || verdict.State != Failed && verdict.State != Incomplete || !strings.HasPrefix(key, Filter{Version: version}.prefix(versionPrefix)) {
			continue
		}
		remove := func() error {
			s, err := cache.survey(key)
			if err != nil {
				return err
			}
			if broken, err := s.isBroken(); !broken { // a retry may have begun
				return err
			}
			if removed.Entries = append(removed.Entries, key); options.DryRun {
				return nil
			}
			return cache.scratch.remove(key)
		}
		if options.DryRun {
			err = remove()
		} else {
			err = cache.change(key, remove)
		}
	}
	return removed, err
}

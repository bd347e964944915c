package names

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// Renamed is what became of one name.
type Renamed struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// Rename gives a name, or all names under a prefix, new ones in one record.
func Rename(r *repo.Repo, from, to string) (renamed []Renamed, err error) {
	if _, err := chooseNames(r.Latest, from, to); err != nil { // before a store is created for nothing
		return nil, orInFolder(err, r, from, "move")
	}
	unlock, err := r.LockToWrite()
	if err != nil {
		return nil, err
	}
	defer unlock()
	if err := r.Commit(func(record *journal.Record) (err error) {
		if renamed, err = chooseNames(r.Indexed, from, to); err != nil {
			return err
		}
		return planRenames(r, record, renamed)
	}); err != nil {
		return nil, err
	}
	return renamed, nil
}

// chooseNames reads from and to as mv does: a name is like a file, and a prefix like a directory.
func chooseNames(index tables.Reader, from, to string) (renamed []Renamed, err error) {
	if strings.Contains(from, "@") {
		return nil, fmt.Errorf("%q is one version, and a name moves with all of its versions: `tensorfs tag` gives one another name", from)
	}
	h, err := index.History(from)
	if err != nil {
		return nil, err
	}
	if len(h.Versions) > 0 {
		if strings.HasSuffix(to, "/") {
			to += path.Base(from)
		}
		return []Renamed{{from, to}}, nil
	}
	oldPrefix := strings.TrimSuffix(from, "/") + "/"
	newPrefix := strings.TrimSuffix(to, "/") + "/"
	for h, err := range index.Histories(oldPrefix) {
		if err != nil {
			return nil, err
		}
		renamed = append(renamed, Renamed{h.Name, newPrefix + strings.TrimPrefix(h.Name, oldPrefix)})
	}
	if len(renamed) == 0 {
		return nil, unknown(from)
	}
	return renamed, nil
}

// planRenames adds each new name before it removes the old one, so that a
// reader who meets a large record half applied finds every model.
func planRenames(r *repo.Repo, record *journal.Record, renamed []Renamed) error {
	leaving := map[string]bool{}
	for _, one := range renamed {
		leaving[one.From] = true
	}
	for _, one := range renamed {
		old, err := r.Indexed.History(one.From)
		if err != nil {
			return err
		}
		arrival, err := planArrival(r, old, one.To, leaving, record.Time)
		if err != nil {
			return err
		}
		departure := journal.NameChange{Name: old.Name, Times: old.Times}
		for _, version := range old.Versions {
			departure.Remove = append(departure.Remove, version.Snapshot)
		}
		record.Names = append(record.Names, arrival, departure)
	}
	return nil
}

// planArrival returns the change that gives a new name the history old.
func planArrival(r *repo.Repo, old tables.History, name string, leaving map[string]bool, now int64) (journal.NameChange, error) {
	if err := CheckValid(name); err != nil {
		return journal.NameChange{}, err
	}
	before, err := r.Indexed.HistoryToChangeWithout(name, leaving)
	if err != nil {
		return journal.NameChange{}, err
	}
	if len(before.Versions) > 0 {
		return journal.NameChange{}, fmt.Errorf("%q exists already, so nothing was renamed: choose another name, or remove that one first", name)
	}
	change := journal.NameChange{Name: name, Add: slices.Clone(old.Versions), Public: old.Public, AddedIn: old.Record}
	// A remote may still have versions that the new name once had.
	if next, first := before.NextCounter(), old.Versions[0].Counter; next > first {
		for i := range change.Add {
			change.Add[i].Counter += next - first
		}
	}
	change.Times, err = timesAfter(r, before, change, now, r.Reader().Load)
	// The old name may have shown other content at one of the new name's paths.
	change.Times.Changed = max(change.Times.Changed, old.Times.Changed+1)
	return change, err
}

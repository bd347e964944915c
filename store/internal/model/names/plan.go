package names

import (
	"bytes"
	"cmp"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// Edit returns the versions that a name is to gain or lose.
type Edit func(before tables.History) (journal.NameChange, error)

// Show returns the edit that makes version the current one.
func Show(version journal.Version) Edit {
	return func(before tables.History) (journal.NameChange, error) {
		return journal.NameChange{Add: before.Next(version)}, nil
	}
}

// WithPublic returns an edit that also records who could read a snapshot that the name then has.
func (e Edit) WithPublic(snapshot object.ID, public journal.Public) Edit {
	return func(before tables.History) (journal.NameChange, error) {
		change, err := e(before)
		if !bytes.Equal(public, before.Public[snapshot]) {
			change.Public = map[object.ID]journal.Public{snapshot: public}
		}
		return change, err
	}
}

// Plan adds to a record that is being committed the change that edit makes to
// a name. It returns the history after that. load must find the new snapshots.
func Plan(r *repo.Repo, record *journal.Record, name string, load chunks.Loader, edit Edit) (tables.History, error) {
	before, err := r.Indexed.HistoryToChange(name)
	if err != nil {
		return tables.History{}, err
	}
	change, err := edit(before)
	if err != nil || len(change.Add)+len(change.Remove)+len(change.Public) == 0 {
		return before, err
	}
	change.Name = name
	if change.Times, err = timesAfter(r, before, change, record.Time, load); err != nil {
		return tables.History{}, err
	}
	for i := range change.Add {
		change.Add[i].Time = cmp.Or(change.Add[i].Time, max(record.Time, change.Times.Changed))
	}
	record.Names = append(record.Names, change)
	return before.After(change), nil
}

// timesAfter returns the modification times that a name will show. A path that
// keeps its content keeps its time. Any other gets a time at least a second
// after any it has shown, because rsync compares only size and seconds.
func timesAfter(r *repo.Repo, before tables.History, change journal.NameChange, now int64, load chunks.Loader) (journal.Times, error) {
	was, is := before.Current().Snapshot, before.After(change).Current().Snapshot
	if is == was || is.IsZero() {
		return before.Times, nil
	}
	if len(before.Versions) == 0 {
		retired, err := r.Indexed.RetiredTime(change.Name)
		return journal.Times{Changed: max(now, retired+1)}, err
	}
	times := journal.Times{Changed: max(now, before.Times.Changed+1)}
	// Damage here must not block the add or rm that would cure it; new times are always safe.
	old, _ := load.Snapshot(was)
	fresh, _ := load.Snapshot(is)
	for i, entry := range fresh {
		j, found := old.Find(entry.Path)
		if !found || old[j] != entry || entry.Type == object.Directory {
			continue
		}
		if times.Ages == nil {
			times.Snapshot, times.Ages = is, make([]int64, len(fresh))
		}
		times.Ages[i] = times.Changed - before.ModTime(j)
	}
	return times, nil
}

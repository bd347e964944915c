package gc

import (
	"errors"
	"io/fs"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// errReindexed occurs when the index is deleted under a gc.
var errReindexed = errors.New("the index was rebuilt while gc ran: run it again")

// catchUp adds what has come to be needed since the walk began: all in the new
// records' packs, all that those records hold, and all that is pinned now. Its
// caller keeps writers away, so the set is then complete until it lets them in.
func (l *liveSet) catchUp() error {
	// An empty commit also keeps a power cut from taking back a removal whose data is about to go.
	if err := l.repo.Commit(func(*journal.Record) error { return nil }); err != nil {
		return err
	}
	state, err := l.repo.Indexed.State()
	if err != nil {
		return err
	}
	for ; l.seen < state.Applied; l.seen++ {
		if err := l.addRecord(l.seen + 1); err != nil {
			return err
		}
	}
	return l.addPinned()
}

func (l *liveSet) addRecord(number uint64) error {
	record, _, err := journal.Read(l.repo.Disk, number)
	if err != nil {
		return err
	}
	if record.Reindexed {
		return errReindexed
	}
	for _, name := range record.Packs {
		if err := l.addPack(name); err != nil {
			return err
		}
	}
	for _, layout := range record.Layouts() {
		err := l.addHeld(object.LayoutKey(layout))
		if errors.Is(err, chunks.ErrDamaged) {
			err = l.blame.checkKnown(layout)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *liveSet) addPack(name pack.Name) error {
	l.newPacks[name] = true
	contents, err := pack.Read(l.repo.Disk, name)
	if errors.Is(err, fs.ErrNotExist) { // an older gc has been here
		return nil
	} else if err != nil {
		return err
	}
	var keys []object.Key
	for _, entry := range contents.Entries {
		keys = append(keys, entry.Key)
	}
	return l.addRemains(keys...)
}

// needs reports whether a pack must stay.
func (l *liveSet) needs(name pack.Name) bool { return l.CountIn(name) > 0 || l.newPacks[name] }

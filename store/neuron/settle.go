package neuron

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"syscall"
	"time"

	"tensorfs/store"
	"tensorfs/store/internal/format/pyjson"
)

// settle moves an entry or record into the store if it is finished. It asks to
// be called again while waiting may help.
func (c *Cache) settle(key string, exportQuiet time.Duration) (again bool, err error) {
	if !c.mayBeFinished(key) {
		return false, nil
	}
	s, err := c.survey(key)
	if err != nil || !s.inScratch() {
		return false, err
	}
	for _, name := range s.names() {
		if name = path.Join(key, name); c.isStale(name) {
			err := c.change(name, func() error { return c.removeIfStale(name) })
			return err == nil, err
		} else if isRuntimeLock(name) {
			return c.owner(name).life() == alive, nil
		}
	}
	if s.isBusy(exportQuiet) {
		return true, nil
	}
	if isRecord(key) {
		return c.promote(s, c.recordItem)
	} else if c.isObsolete(key) {
		return false, c.change(key, func() error { return c.clearObsolete(key) })
	}
	if stored, _ := c.isStored(key); stored && c.removeIfEmpty(key) { // all that a lock leaves
		return false, nil
	}
	if verdict, err := s.judge(); verdict.State != Good {
		return false, err
	}
	return c.promote(s, c.moduleItem)
}

// mayBeFinished is a cheap test that saves surveys: a compile takes hours, and thousands of graphs may wait for it.
func (c *Cache) mayBeFinished(key string) bool {
	if isRecord(key) || exportName.MatchString(path.Base(key)) {
		return true
	}
	_, err := c.stat(path.Join(key, neffFile))
	stored, _ := c.isStored(key)
	return stored || !isGone(err)
}

func (c *Cache) removeIfEmpty(dir string) bool {
	unlock, err := c.scratch.lock(changeSlot)
	if err != nil {
		return false
	}
	defer unlock()
	return c.scratch.makeDirs(path.Dir(dir)) == nil && syscall.Rmdir(c.scratch.path(dir)) == nil
}

var errChanged = errors.New("the entry has changed")

// promote commits the item that pack makes of a survey, unless the cache has changed since.
func (c *Cache) promote(s *survey, pack func(*store.Batch, *survey) (store.Item, error)) (again bool, err error) {
	unlockStage, err := c.scratch.lock(stageSlot)
	if err != nil {
		return false, err
	}
	defer unlockStage()
	isCurrent := func() bool {
		now, err := c.survey(s.key)
		return err == nil && !now.writing && now.inScratch() && maps.Equal(now.stamps, s.stamps)
	}
	if !isCurrent() { // another mount may have stored it
		return true, nil
	}
	batch, err := c.catalogue.store.Begin()
	if err != nil {
		return false, err
	}
	defer batch.Close()
	item, packErr := pack(batch, s)
	if packErr != nil || item.Kind == "" {
		if !isCurrent() {
			return true, nil
		}
		return false, packErr
	}
	// The layer is locked only once it is this commit's turn, or the whole cache would wait for that.
	var unlock func()
	err = batch.Commit(func() (edit store.Edit, err error) {
		if unlock, err = c.scratch.lock(changeSlot); err == nil && !isCurrent() {
			err = errChanged
		}
		return store.Edit{Set: []store.Item{item}}, err
	})
	if unlock != nil {
		defer unlock()
	}
	if errors.Is(err, errChanged) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	err = c.scratch.remove(s.key)
	// The item now implies the directories above it.
	for dir := path.Dir(s.key); dir != "." && os.Remove(c.scratch.path(dir)) == nil; {
		dir = path.Dir(dir)
	}
	return false, err
}

// recordItem makes no item of a file that is not yet, or never, a record.
func (c *Cache) recordItem(_ *store.Batch, s *survey) (store.Item, error) {
	found := s.tree["."]
	if found.target != "" {
		return entryValue{Target: []byte(found.target)}.item(cacheKind, s.key), nil
	} else if path.Ext(s.key) != ".json" || found.size > maxRecord {
		return store.Item{}, nil
	}
	_, text, err := listing{open: c.Open}.start(s.key, maxRecord)
	if err != nil || !pyjson.Valid(text) {
		return store.Item{}, err
	}
	return entryValue{Files: 1, Size: int64(len(text)), Text: text, Times: s.times()}.item(cacheKind, s.key), nil
}

// moduleItem stores a copy of both layers of an entry, which nobody else can change.
func (c *Cache) moduleItem(batch *store.Batch, s *survey) (_ store.Item, err error) {
	disk := c.scratch.disk
	if err := disk.Remove(stageDir); err != nil {
		return store.Item{}, err
	}
	defer func() { err = errors.Join(err, disk.Remove(stageDir)) }()
	if err := disk.Mkdir(stageDir); err != nil {
		return store.Item{}, err
	}
	files := 0
	for _, name := range s.names() {
		if staged := path.Join(stageDir, name); s.tree[name].IsDir() {
			err = disk.Mkdir(staged)
		} else {
			files++
			err = c.scratch.writeFile(staged, func(file *scratchFile) error { return file.copyFrom(c, path.Join(s.key, name)) })
		}
		if err != nil {
			return store.Item{}, err
		}
	}
	version, err := batch.AddTree(context.Background(), disk.Path(stageDir))
	if err == nil && version.Files != files {
		err = fmt.Errorf("%d of its files lie in a directory that is never stored, such as .git", files-version.Files)
	}
	return entryValue{Files: version.Files, Size: version.Size, Times: s.times()}.item(cacheKind, s.key, version.Layout), err
}

func (s *survey) times() map[string]int64 {
	times := map[string]int64{}
	for name, found := range s.tree {
		times[name] = found.modTime.UnixNano()
	}
	return times
}

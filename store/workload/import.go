package workload

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/blake3"

	"tensorfs/store"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/userfiles/walk"
)

// Imported is the result of importing one path.
type Imported struct {
	Source
	Path string `json:"path"`
	// New is false if the store had the same bytes already, under any name.
	New bool `json:"new"`
	// Title is a line before the first record that was passed over.
	Title   string    `json:"title,omitempty"`
	Skipped []Skipped `json:"skipped"`

	files *walk.Tree
}

// Import stores logs and CK entries, all or none, and tells their formats by content.
// A CK repository stands for its entries. Those that are passed over are Skipped in the first result.
func Import(ctx context.Context, s *store.Store, paths ...string) ([]Imported, error) {
	results, err := examineAll(ctx, s, paths)
	if err != nil {
		return nil, err
	}
	batch, err := s.Begin()
	if err != nil {
		return nil, err
	}
	defer batch.Close()
	// Known sources are stored too, which costs nothing unless it heals them.
	for i := range results {
		if err := results[i].keep(ctx, s, batch); err != nil {
			return nil, err
		}
	}
	if err := batch.Commit(func() (store.Edit, error) { return planImport(s, results) }); err != nil {
		return nil, err
	}
	return results, nil
}

// examine reads the whole source, so that a bad one changes nothing.
func (im *Imported) examine(ctx context.Context, s *store.Store) error {
	info, err := os.Stat(im.Path)
	if err != nil {
		return err
	} else if !info.IsDir() && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is a pipe or a device: save it to a file, and import that", im.Path)
	} else if _, err := os.Stat(im.Path + "/" + ckMetaPath); info.IsDir() && err != nil {
		return fmt.Errorf("%s is a directory but not a CK entry (%w): name the logs in it, or a CK repository", im.Path, err)
	}
	if im.files, err = walk.Dir(im.Path, walk.Options{Store: s.Dir()}); err != nil {
		return err
	}
	// Counting 128-bit hashes keeps a million unique shapes small.
	unique, high, low := map[[2]uint64]struct{}{}, maphash.MakeSeed(), maphash.MakeSeed()
	r := &reader{emit: func(found record) {
		unique[[2]uint64{maphash.Comparable(high, found.geometry), maphash.Comparable(low, found.geometry)}] = struct{}{}
	}}
	if err := r.source(ctx, im.Path, im.files.Paths(), func(path string) (format.File, error) { return im.files.Open(path) }); err != nil {
		return err
	}
	absolute, err := filepath.Abs(im.Path)
	if err != nil {
		return err
	}
	// Every entry has a meta.json, so its name includes the entry's.
	named := strings.TrimSuffix(absolute, "/"+ckMetaPath)
	im.Name = strings.ToValidUTF8(filepath.Base(named)+absolute[len(named):], "\ufffd")
	im.Format, im.Records, im.Workloads, im.Title, im.Skipped = r.format, r.records, len(unique), r.title, r.skipped(im.Name)
	if info.IsDir() {
		return nil
	}
	file, err := im.files.Open(im.files.Paths()[0])
	if err != nil {
		return err
	}
	defer file.Close()
	hash := blake3.New()
	_, err = io.Copy(hash, io.NewSectionReader(file, 0, file.Size()))
	im.ID = store.ID(hash.Sum(nil))
	return err
}

// keep stores the very bytes that examine read.
func (im *Imported) keep(ctx context.Context, s *store.Store, batch *store.Batch) error {
	version, err := batch.AddTree(ctx, im.Path)
	if err != nil {
		return err
	}
	now, err := walk.Dir(im.Path, walk.Options{Store: s.Dir()})
	if err != nil {
		return err
	} else if changes := im.files.Changes(now); len(changes) > 0 {
		return changes[0]
	}
	if im.Layout = version.Layout; im.ID.IsZero() {
		im.ID = version.Snapshot
	}
	return nil
}

func planImport(s *store.Store, results []Imported) (edit store.Edit, err error) {
	sources, err := List(s)
	if err != nil {
		return edit, err
	}
	known := sources.List
	for i := range results {
		im := &results[i]
		if at := slices.IndexFunc(known, func(other Source) bool { return other.ID == im.ID }); at >= 0 {
			im.Source = known[at]
			continue
		}
		// A later import wins, even if the clock has gone back.
		im.New, im.Imported = true, time.Now().UTC()
		if len(known) > 0 && !im.Imported.After(known[len(known)-1].Imported) {
			im.Imported = known[len(known)-1].Imported.Add(1)
		}
		value, err := json.Marshal(im.Source)
		if err != nil {
			return edit, err
		}
		known = append(known, im.Source)
		edit.Set = append(edit.Set, store.Item{Kind: itemKind, Key: im.ID.String(), Value: value, Layouts: []store.ID{im.Layout}})
	}
	return edit, nil
}

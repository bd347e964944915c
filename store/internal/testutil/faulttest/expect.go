package faulttest

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"tensorfs/store/internal/maintain/check"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/parity"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// LabelOf reads a tree whole and returns its key in Trees. Bytes that were never stored fail the test.
func LabelOf(t testing.TB, r *repo.Repo, layout object.ID) (string, error) {
	t.Helper()
	tree, err := names.Local(r).Tree(layout)
	if err != nil {
		return "", err
	}
	files := Files{}
	for _, entry := range tree.Entries {
		if !entry.IsFile() {
			continue
		}
		file, err := tree.Open(entry.Path)
		if err != nil {
			return "", err
		}
		files[entry.Path], err = io.ReadAll(io.NewSectionReader(file, 0, file.Size()))
		if err = errors.Join(err, file.Close()); err != nil {
			return "", err
		}
	}
	for label, want := range Trees {
		if maps.EqualFunc(files, want, bytes.Equal) {
			return label, nil
		}
	}
	t.Fatalf("layout %s reads as bytes that were never stored", layout.Short())
	return "", nil
}

// Contents reads everything, and describes it as in "a=base,tuned b=other @key=cache /folder=last,next".
func (w World) Contents() (string, error) {
	w.T.Helper()
	var words []string
	err := w.With(nil, func(r *repo.Repo) (err error) {
		describe := func(holder string, layouts []object.ID) {
			labels := make([]string, len(layouts))
			for i := 0; i < len(layouts) && err == nil; i++ {
				labels[i], err = LabelOf(w.T, r, layouts[i])
			}
			words = append(words, holder+"="+strings.Join(labels, ","))
		}
		for model, listErr := range r.Latest.Histories("") {
			var layouts []object.ID
			for _, version := range model.Versions {
				layouts = append(layouts, version.Layout)
			}
			err = errors.Join(err, listErr)
			describe(model.Name, layouts)
		}
		for item, listErr := range r.Latest.Items("test", "") {
			if err = errors.Join(err, listErr); err == nil && string(item.Value) != "value of "+item.Key {
				w.T.Fatalf("item %q has the value %q", item.Key, item.Value)
			}
			describe("@"+item.Key, item.Layouts)
		}
		if err != nil {
			return err
		}
		paths, err := w.FolderFiles(r)
		if len(paths) > 0 {
			words = append(words, "/folder="+strings.Join(paths, ","))
		}
		return err
	})
	return strings.Join(words, " "), err
}

// Verify returns the damage in the store.
func (w World) Verify() (damage []check.Damage, err error) {
	err = w.With(nil, func(r *repo.Repo) error {
		result, err := check.Verify(w.T.Context(), r, check.VerifyOptions{})
		damage = result.Damage
		return err
	})
	return damage, err
}

// Expect fails unless the store verifies and has one of the allowed contents.
func (w World) Expect(when string, allowed ...string) {
	w.T.Helper()
	w.expect(when, false, allowed)
}

// ExpectReadable is Expect, but accepts faults that parity corrects.
func (w World) ExpectReadable(when string, allowed ...string) {
	w.T.Helper()
	w.expect(when, true, allowed)
}

// ExpectContents is Expect without verify.
func (w World) ExpectContents(when string, allowed ...string) {
	w.T.Helper()
	if got, err := w.Contents(); err != nil || !slices.Contains(allowed, got) {
		w.T.Fatalf("%s: the store holds %q (error: %v), want one of %q", when, got, err, allowed)
	}
}

func (w World) expect(when string, mayNeedRepair bool, allowed []string) {
	w.T.Helper()
	w.ExpectContents(when, allowed...)
	damage, err := w.Verify()
	if err != nil || slices.ContainsFunc(damage, func(d check.Damage) bool { return !d.Correctable || !mayNeedRepair }) {
		w.T.Fatalf("%s: verify found %v (error: %v)", when, damage, err)
	}
}

// Packs scans every pack.
func (w World) Packs() map[pack.Name]pack.Contents {
	w.T.Helper()
	d, packs := w.Disk(), map[pack.Name]pack.Contents{}
	names, err := pack.List(d)
	for i := 0; i < len(names) && err == nil; i++ {
		packs[names[i]], err = pack.Read(d, names[i])
	}
	NoError(w.T, err)
	return packs
}

// PackBytes returns the size of all packs and their parity.
func (w World) PackBytes() (size int64) {
	for _, contents := range w.Packs() {
		size += contents.Size + parity.Size(contents.Size)
	}
	return size
}

// Find returns where the index has an object.
func (w World) Find(key object.Key) (at pack.Location) {
	w.T.Helper()
	NoError(w.T, w.With(nil, func(r *repo.Repo) error {
		found, err := chunks.LocatorOf(r.Latest)(key)
		at = found.Location
		return err
	}))
	return at
}

// History returns that of a name that must exist.
func (w World) History(name string) (h tables.History) {
	w.T.Helper()
	NoError(w.T, w.With(nil, func(r *repo.Repo) (err error) {
		h, err = names.Local(r).Model(name)
		return err
	}))
	return h
}

// FilesOfPacks lists the packs and their parity, each with a checksum.
func (w World) FilesOfPacks() string {
	w.T.Helper()
	var listing strings.Builder
	for _, dir := range []string{pack.Dir, pack.ParityDir} {
		entries, err := w.Disk().List(dir)
		NoError(w.T, err)
		for _, entry := range entries {
			data, err := w.Disk().ReadFile(dir + "/" + entry.Name())
			NoError(w.T, err)
			fmt.Fprintf(&listing, "%s/%s %x\n", dir, entry.Name(), sha256.Sum256(data))
		}
	}
	return listing.String()
}

package safedelete

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/testenv"
	"tensorfs/store/internal/userfiles/volume"
	"tensorfs/store/internal/userfiles/walk"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// watched returns a directory with the files a and b, and their names after they have been read.
func watched(t *testing.T) (string, []Name) {
	testenv.NeedProofs(t)
	dir, store := modeltest.Files{"a": []byte("old"), "b": []byte("old")}.Write(t), t.TempDir()
	extent, err := volume.ExtentOf(store)
	check(t, err)
	w := NewWatcher(store, extent)
	t.Cleanup(w.Close)
	tree, err := w.Watch(t.Context(), dir, walk.Options{})
	check(t, err)
	for _, path := range tree.Paths() {
		_, err := tree.Hash(t.Context(), path)
		check(t, err)
	}
	names, _ := tree.Names()
	return dir, names
}

// contents describes dir as in "a=old b=new".
func contents(t *testing.T, dir string) string {
	entries, err := os.ReadDir(dir)
	check(t, err)
	var words []string
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		check(t, err)
		words = append(words, entry.Name()+"="+string(data))
	}
	return strings.Join(words, " ")
}

func withAndWithoutLeases(t *testing.T, test func(*testing.T)) {
	defer func(was int64) { maxLeases = was }(maxLeases)
	for _, maxLeases = range []int64{2, 0} {
		t.Run(fmt.Sprint(maxLeases, " leases to spare"), test)
	}
}

// The writer opens b just before it is moved aside, and writes only when Delete has returned.
func TestAWriterAtTheLastInstantKeepsItsFile(t *testing.T) {
	withAndWithoutLeases(t, func(t *testing.T) {
		dir, names := watched(t)
		opened := make(chan *os.File, 1)
		deleted, err := Deleter{Hook: func(op disk.Op) error {
			if op.Verb != disk.Rename || op.Path != names[1].Path {
				return nil
			}
			go func() {
				file, _ := os.OpenFile(op.Path, os.O_WRONLY, 0)
				opened <- file
			}()
			for !names[1].file.hasNewWriter() {
				time.Sleep(time.Millisecond)
			}
			return nil
		}}.Delete(t.Context(), names)
		file := <-opened
		_, writeErr := file.WriteString("new")
		check(t, errors.Join(writeErr, file.Close()))
		if got := contents(t, dir); err == nil || deleted.Files > 0 || got != "a=old b=new" {
			t.Errorf("%+v, %v left %q", deleted, err, got)
		}
	})
}

func TestNoWriteBeforeAnyStepIsLost(t *testing.T) {
	writes := map[string]func(path string) error{
		"in place, with the old time": func(path string) error {
			info, err := os.Stat(path)
			if err != nil {
				return os.WriteFile(path, []byte("new"), 0o600)
			}
			return errors.Join(os.WriteFile(path, []byte("new"), 0), os.Chtimes(path, info.ModTime(), info.ModTime()))
		},
		"by a rename": func(path string) error {
			return errors.Join(os.WriteFile(path+".tmp", []byte("new"), 0o600), os.Rename(path+".tmp", path))
		},
	}
	withAndWithoutLeases(t, func(t *testing.T) {
		for how, write := range writes {
			for step, reached := 0, true; reached; step++ {
				t.Run(fmt.Sprint(how, " before step ", step), func(t *testing.T) {
					dir, names := watched(t)
					count, once := 0, sync.OnceFunc(func() { check(t, write(dir+"/b")) })
					reached = false
					_, err := Deleter{Hook: func(disk.Op) error {
						if reached = count >= step; reached {
							once()
						}
						count++
						return nil
					}}.Delete(t.Context(), names)
					want := "b=new"
					if err != nil {
						want = "a=old b=new"
					} else if !reached {
						want = ""
					}
					if got := contents(t, dir); got != want {
						t.Errorf("%v left %q", err, got)
					}
				})
				reached = reached && !t.Failed() && step < 20
			}
		}
	})
}

func TestRecoverNeverReplacesAFile(t *testing.T) {
	testenv.NeedProofs(t)
	dir := modeltest.Files{
		asideOf("alone"): []byte("1"), asideOf("same"): []byte("2"), "same": []byte("2"), asideOf("other"): []byte("3"), "other": []byte("4"),
	}.Write(t)
	err := Deleter{}.Recover(t.Context(), dir, nil)
	if got := contents(t, dir); err == nil || got != asideOf("other")+"=3 alone=1 other=4 same=2" {
		t.Errorf("%v left %q", err, got)
	}
}

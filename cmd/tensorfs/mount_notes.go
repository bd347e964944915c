package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"tensorfs/store"
	"tensorfs/store/realpath"
)

// A mount in the background leaves a note, from which the service makes it again. The note has the
// store, the directory and the flags, with a NUL between them. It lies with the user and not in the
// store, where any member of a group could write one.

// mountCommand mounts dir when it follows `tensorfs --store DIR`.
type mountCommand struct {
	dir  string
	args []string
}

func stateDir() (string, error) { return xdgDir("XDG_STATE_HOME", ".local/state") }

func notesDir() (string, error) {
	state, err := stateDir()
	return filepath.Join(state, "mounts"), err
}

// nameFor makes a file name of any path.
func nameFor(path string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(path))) }

func rememberMount(s *store.Store, dir string, flags *pflag.FlagSet) error {
	notes, err := notesDir()
	if err != nil {
		return err
	}
	words := []string{realpath.Key(s.Dir()), realpath.Key(dir)}
	flags.VisitAll(func(flag *pflag.Flag) {
		switch {
		case !flag.Changed || flag.Name == "add" || flag.Name == "daemon":
		case flag.Name == "remote":
			words = append(words, "--remote="+absoluteRemote(flag.Value.String()))
		case flag.Name == folderFlag:
			for _, dir := range flag.Value.(pflag.SliceValue).GetSlice() {
				words = append(words, "--"+folderFlag+"="+realpath.Key(dir))
			}
		default:
			words = append(words, "--"+flag.Name+"="+flag.Value.String())
		}
	})
	if err := os.MkdirAll(notes, 0o700); err != nil {
		return err
	}
	path, text := filepath.Join(notes, nameFor(realpath.Key(dir))), strings.Join(words, "\x00")
	if old, _ := os.ReadFile(path); string(old) == text {
		return nil // a full disk must not cost the service its note
	}
	return os.WriteFile(path, []byte(text), 0o600)
}

func absoluteRemote(location string) string {
	dir, local := strings.CutPrefix(location, "file://")
	if !local || filepath.IsAbs(dir) || strings.HasPrefix(dir, "localhost/") {
		return location
	}
	here := url.URL{Path: realpath.Key(".")}
	return "file://" + here.EscapedPath() + "/" + dir
}

// forgetMount reports whether dir had a note.
func forgetMount(dir string) bool {
	notes, err := notesDir()
	return err == nil && os.Remove(filepath.Join(notes, nameFor(realpath.Key(dir)))) == nil
}

// rememberedMounts leaves out those whose directory has been removed.
func rememberedMounts(s *store.Store) (mounts []mountCommand, err error) {
	notes, err := notesDir()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(notes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	// A folder that has been released since must not keep the mount from coming back.
	isReleased := func(word string) bool {
		dir, isFolder := strings.CutPrefix(word, "--"+folderFlag+"=")
		if !isFolder {
			return false
		}
		isAdopted, err := s.HasFolder(dir)
		return err == nil && !isAdopted
	}
	for _, entry := range entries {
		text, _ := os.ReadFile(filepath.Join(notes, entry.Name())) // it may just have been forgotten
		words := strings.Split(string(text), "\x00")
		if len(words) < 2 || words[0] != realpath.Key(s.Dir()) {
			continue
		}
		if _, err := os.Lstat(words[1]); !errors.Is(err, fs.ErrNotExist) {
			words = slices.DeleteFunc(words, isReleased)
			mounts = append(mounts, mountCommand{words[1], append([]string{"mount", "--daemon"}, words[1:]...)})
		}
	}
	return mounts, err
}

//go:build linux

package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"tensorfs/cmd/tensorfs/internal/daemon"
	"tensorfs/store"
	"tensorfs/store/realpath"
)

// A mount in the background leaves a note, from which the service makes it again. The note has the store,
// the directory, the flags and a remote's variables, with a NUL between them. It lies with the user and
// not in the store, where any member of a group could write one.

func notesDir() (string, error) {
	state, err := stateDir()
	return filepath.Join(state, "mounts"), err
}

// nameFor makes a file name of any path.
func nameFor(path string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(path))) }

func rememberMount(s *store.Store, order daemon.Order) error {
	notes, err := notesDir()
	if err != nil {
		return err
	}
	words := []string{
		realpath.Key(s.Dir()), order.Dir,
		fmt.Sprint("--allow-other=", order.AllowOther), fmt.Sprint("--verify-on-open=", order.VerifyOnOpen),
	}
	for _, dir := range order.Folders {
		words = append(words, "--"+folderFlag+"="+dir)
	}
	if order.Remote != "" {
		words = append(words, "--remote="+order.Remote, fmt.Sprint("--cache-size=", order.CacheSize), fmt.Sprint("--push=", order.Push))
		words = append(words, daemon.WithoutSecrets(order.Environment)...)
	}
	if err := os.MkdirAll(notes, 0o700); err != nil {
		return err
	}
	path, text := filepath.Join(notes, nameFor(order.Dir)), strings.Join(words, "\x00")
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
func rememberedMounts(s *store.Store) (orders []daemon.Order, err error) {
	notes, err := notesDir()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(notes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		path := filepath.Join(notes, entry.Name())
		words := strings.Split(readOwnFile(path), "\x00")
		if len(words) < 2 || words[0] != realpath.Key(s.Dir()) || isRemoved(words[1]) {
			continue
		}
		order, noteErr := orderOfNote(s, words[1], words[2:])
		if noteErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", path, noteErr))
			continue
		}
		orders = append(orders, order)
	}
	return orders, err
}

// readOwnFile gives "" for a file that has just been removed, or that is another user's: root must not mount as that one says.
func readOwnFile(path string) string {
	file, err := os.OpenFile(path, syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	var stat syscall.Stat_t
	if syscall.Fstat(int(file.Fd()), &stat) != nil || int(stat.Uid) != os.Geteuid() {
		return ""
	}
	text, _ := io.ReadAll(file)
	return string(text)
}

// isRemoved does not ask a mount on dir, which may not answer.
func isRemoved(dir string) bool {
	err := unix.Statx(unix.AT_FDCWD, dir, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, 0, new(unix.Statx_t))
	return errors.Is(err, fs.ErrNotExist)
}

func orderOfNote(s *store.Store, dir string, words []string) (daemon.Order, error) {
	flags := newMountFlags()
	if err := flags.Parse(words); err != nil {
		return daemon.Order{}, err
	}
	order, err := flags.order("/")
	order.Dir, order.Environment = dir, append(order.Environment, flags.Args()...)
	// A folder that has been released since must not keep the mount from coming back.
	order.Folders = slices.DeleteFunc(order.Folders, func(dir string) bool {
		isAdopted, err := s.HasFolder(dir)
		return err == nil && !isAdopted
	})
	return order, err
}

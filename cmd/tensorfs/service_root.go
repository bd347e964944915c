//go:build linux

package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"

	"tensorfs/store/atomicfile"
	"tensorfs/store/realpath"
)

// Root's unit takes nothing from a place that a user can write to. It runs a copy of the binary,
// which also outlasts the original. The link beside the copy says whose upgrades it follows.
const (
	rootCopies = "/var/lib/tensorfs"
	sourceLink = "source"
)

func rootCopyOf(unit string) string {
	return filepath.Join(rootCopies, strings.TrimSuffix(unit, ".service"), "tensorfs")
}

// copyForRoot copies the running binary, which was found at source, for a unit to run.
func copyForRoot(unit, source string) (program string, err error) {
	program = rootCopyOf(unit)
	if realpath.Key(source) == realpath.Key(program) {
		return program, nil
	}
	dir := filepath.Dir(program)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	if err := checkOnlyRootWrites(realpath.Key(dir)); err != nil {
		return "", err
	}
	// The file at source may have been replaced since it was started.
	running, err := os.Open("/proc/self/exe")
	if err != nil {
		return "", err
	}
	defer running.Close()
	temp := filepath.Join(dir, "."+rand.Text())
	err = atomicfile.Write(atomicfile.OS{Mode: 0o755}, program, temp, func(file *os.File) error {
		_, err := io.Copy(file, running)
		return err
	})
	if err != nil {
		return "", err
	}
	if err := os.Symlink(source, temp); err != nil {
		return "", err
	}
	return program, os.Rename(temp, filepath.Join(dir, sourceLink))
}

// sourceOfCopy returns where a unit's program came from, which is the program itself unless that is a copy.
func sourceOfCopy(unit, program string) (source string, isCopy bool) {
	if program == rootCopyOf(unit) {
		if source, err := os.Readlink(filepath.Join(filepath.Dir(program), sourceLink)); err == nil {
			return source, true
		}
	}
	return program, false
}

func removeCopyForRoot(unit string) error {
	err := os.RemoveAll(filepath.Dir(rootCopyOf(unit)))
	_ = os.Remove(rootCopies) // it stays while another store has a copy
	return err
}

// stateHomeForRoot falls back on root's own directory, as after `sudo -E`:
// whoever can write a note can have the service mount anything anywhere.
func stateHomeForRoot(wanted string) (string, error) {
	check := func(home string) error {
		return checkOnlyRootWrites(realpath.Key(filepath.Join(home, "tensorfs/mounts")))
	}
	wanted = realpath.Key(wanted)
	distrust := check(wanted)
	if distrust == nil {
		return wanted, nil
	}
	root, err := user.LookupId("0")
	if err != nil {
		return "", errors.Join(distrust, err)
	}
	own := realpath.Key(filepath.Join(root.HomeDir, ".local/state"))
	if err := check(own); err != nil {
		return "", err
	}
	warn(fmt.Sprintf("%v: the service brings back folders, and only those mounts that are made with XDG_STATE_HOME=%s", distrust, own))
	return own, nil
}

// checkOnlyRootWrites takes a real path, whose end may be missing.
// The sticky bit is no excuse: a reboot empties /tmp, and then anyone can make the rest.
func checkOnlyRootWrites(path string) error {
	for ; path != "/"; path = filepath.Dir(path) {
		info, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if stat, ok := info.Sys().(*syscall.Stat_t); !ok || stat.Uid != 0 || info.Mode()&0o022 != 0 {
			return fmt.Errorf("root's service cannot trust %s, which others can write to", path)
		}
	}
	return nil
}

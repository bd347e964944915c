//go:build linux

package adopt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/moby/sys/mountinfo"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/repo"
)

// checkNoStrays refuses to drop missing files whose stubs have only been moved or copied out of their folder.
func checkNoStrays(ctx context.Context, r *repo.Repo, missing map[string]int64) error {
	sought, total := map[stub.Stub]bool{}, int64(0)
	for key, size := range missing {
		s, isStub := stub.OfKey(key)
		held, err := hasItem(r, key, func(other string, _ *stub.Metadata) bool { _, goes := missing[other]; return !goes })
		if err != nil {
			return err
		} else if isStub && !held {
			sought[s], total = true, total+size
		}
	}
	if len(sought) == 0 {
		return nil
	}
	path, err := findStub(ctx, sought)
	if path != "" {
		return fmt.Errorf("%s (%s) would be freed for good, but %s still stands for one of them: move it back or adopt its folder, or add --force",
			english.Plural(len(sought), "missing file", ""), humanize.IBytes(uint64(total)), path)
	}
	return err
}

// findStub searches the local file systems, as far as this user may. Any other could hang.
func findStub(ctx context.Context, sought map[stub.Stub]bool) (found string, err error) {
	mounts, err := mountinfo.GetMounts(nil)
	isMountPoint := map[string]bool{}
	for _, m := range mounts {
		isMountPoint[m.Mountpoint] = true
	}
	searched := map[string]bool{}
	for i, m := range mounts {
		isDisk := strings.HasPrefix(m.Source, "/dev/") && !slices.Contains([]string{"fuseblk", "squashfs", "erofs"}, m.FSType) ||
			slices.Contains([]string{"zfs", "overlay", "tmpfs"}, m.FSType)
		isCovered := slices.ContainsFunc(mounts[i+1:], func(later *mountinfo.Info) bool { return later.Mountpoint == m.Mountpoint })
		tree := fmt.Sprint(m.Major, m.Minor, m.Root)
		if !isDisk || isCovered || searched[tree] {
			continue
		}
		searched[tree] = true
		err = filepath.WalkDir(m.Mountpoint, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case isAbsent(err) || errors.Is(err, fs.ErrPermission):
			case err != nil:
				return err
			case entry.IsDir() && path != m.Mountpoint && (isMountPoint[path] || entry.Name() == Reserved):
				return fs.SkipDir
			case entry.Type() == fs.ModeSymlink:
				target, _ := os.Readlink(path) // it may just have been removed
				if s, isStub := stub.Parse(target); isStub && sought[s] {
					found = path
					return fs.SkipAll
				}
			}
			return ctx.Err()
		})
		if found != "" || err != nil {
			break
		}
	}
	return found, err
}

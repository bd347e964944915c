package move

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"tensorfs/store/internal/model/add"
	"tensorfs/store/realpath"
)

// checkCrossLinks refuses a link that leads into an earlier one of paths, as it would dangle when its turn came.
func checkCrossLinks(paths []string) error {
	paths = add.InOrderOfAdding(paths)
	earlier := map[string]string{}
	for _, path := range paths {
		err := filepath.WalkDir(path, func(link string, entry fs.DirEntry, err error) error {
			if err != nil || entry.Type() != fs.ModeSymlink {
				return nil // the path's own move reports what it cannot read
			}
			if other := leadsInto(link, earlier); other != "" {
				return fmt.Errorf("%s links into %s, which would be deleted first; nothing was moved: leave %[2]s out, and move it afterwards", link, other)
			}
			return nil
		})
		if err != nil {
			return err
		}
		earlier[realpath.Key(path)] = path
	}
	return nil
}

// leadsInto returns the value of the directory that any step of a chain of links lies in.
func leadsInto(link string, dirs map[string]string) string {
	const maxLinks = 40
	for range maxLinks {
		target, err := os.Readlink(link)
		if err != nil {
			return ""
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(realpath.Key(filepath.Dir(link)), target)
		}
		link = filepath.Join(realpath.Key(filepath.Dir(target)), filepath.Base(target))
		for dir := link; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if name, found := dirs[dir]; found {
				return name
			}
		}
	}
	return ""
}

//go:build linux

package adopt

import (
	"io/fs"
	"path"
	"strings"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/userfiles/hfcache"
)

// namesOf returns the paths by which a manifest may know a file. A blob
// of a Hugging Face cache is known only by its links in snapshots/.
func (f *finder) namesOf(file string) (names []string) {
	// Each name costs a look at its directory, and each link a look at its target.
	const mostNames, mostEntries = 8, 1 << 14
	seen := 0
	for _, repository := range f.repositoriesOf(file) {
		_ = f.dir.Walk(path.Join(repository, "snapshots"), func(e backing.Entry, _ error) error { // it may have none
			if seen++; seen > mostEntries || len(names) == mostNames {
				return fs.SkipAll
			}
			if target, ok := follow(f.dir, e); ok && target.Path == file {
				names = append(names, e.Path)
			}
			return nil
		})
	}
	if len(names) == 0 {
		return []string{file}
	}
	return names
}

// repositoriesOf returns the models of a Hugging Face cache that have a file as a blob.
func (f *finder) repositoriesOf(file string) (repositories []string) {
	blobs := []string{file}
	if shared := path.Dir(path.Dir(file)); path.Base(shared) == "blobs" {
		for link := range strings.FieldsSeq(f.smallText(file + hfcache.ManifestSuffix)) {
			blobs = append(blobs, path.Join(path.Dir(shared), link))
		}
	}
	for _, blob := range blobs {
		// The folder may be one repository, whose name is then not in the path.
		repository := path.Dir(path.Dir(blob))
		if _, isModel := hfcache.NameOf(path.Base(repository)); path.Base(path.Dir(blob)) == "blobs" && (isModel || repository == ".") {
			repositories = append(repositories, repository)
		}
	}
	return repositories
}

// smallText returns the start of a file, or "" if it cannot be read.
func (f *finder) smallText(name string) string {
	file, err := (&model{f.dir, f.reader, []string{name}}).Open(name)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := format.ReadHead(file, 4096) // what is unread names nothing
	return string(text)
}

// follow returns the file or stub that e is, or that it leads to by relative links within the folder.
// It follows no link to another user's file, which the link's owner may have no right to read.
func follow(dir *backing.Dir, e backing.Entry) (_ backing.Entry, ok bool) {
	const mostLinks = 4
	for range mostLinks {
		if _, isStub := e.Stub(); isStub || e.IsFile() {
			return e, true
		} else if !e.IsLink() || path.IsAbs(e.Target) {
			break
		}
		next, err := dir.LookAt(path.Join(path.Dir(e.Path), e.Target))
		if err != nil || next.UID != e.UID {
			break
		}
		e = next
	}
	return e, false
}

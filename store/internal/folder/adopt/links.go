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
	for _, repository := range f.repositoriesOf(file) {
		names = append(names, f.linksIn(repository)[file]...)
	}
	if len(names) == 0 {
		return []string{file}
	}
	const mostNames = 8 // each costs a look at its directory
	return names[:min(len(names), mostNames)]
}

// linksIn returns the paths in a repository's snapshots, by the files that they lead to.
func (f *finder) linksIn(repository string) map[string][]string {
	if links, found := f.links[repository]; found {
		return links
	}
	const mostEntries = 1 << 14
	links, seen := map[string][]string{}, 0
	_ = f.dir.Walk(path.Join(repository, "snapshots"), func(e backing.Entry, _ error) error { // it may have none
		if seen++; seen > mostEntries {
			return fs.SkipAll
		}
		if target, ok := follow(f.dir, e); ok {
			links[target.Path] = append(links[target.Path], e.Path)
		}
		return nil
	})
	f.makeRoom(1 + seen)
	f.links[repository] = links
	return links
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

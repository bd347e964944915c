package move

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"tensorfs/store/internal/userfiles/hfcache"
	"tensorfs/store/internal/userfiles/safedelete"
)

// blobLinks knows which of a cache's links lead to what, so that a blob goes only with its last link.
type blobLinks struct {
	root string
	// users has, for each path, the links that lead to it or through it.
	users map[string][]string
	// dirs are the directories whose blobs may go.
	dirs []string
}

func isUnder(dir, path string) bool {
	inside, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(inside)
}

// surveyLinks follows every link under a real path, those of datasets too.
func surveyLinks(ctx context.Context, root string) (*blobLinks, error) {
	b := &blobLinks{root: root, users: map[string][]string{}}
	return b, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type() == fs.ModeSymlink {
			b.note(path)
		}
		return ctx.Err()
	})
}

func (b *blobLinks) note(link string) {
	route, _ := safedelete.Follow(link) // a link to nothing still needs the links on its way
	for _, name := range route {
		if name.Path != link {
			b.users[name.Path] = append(b.users[name.Path], link)
		}
	}
}

// free returns those of a repository's own names, and of the blobs that they
// lead to, that no other link needs.
func (b *blobLinks) free(repository string, own, targets []safedelete.Name) []safedelete.Name {
	for _, dir := range []string{filepath.Join(repository, "blobs"), filepath.Join(filepath.Dir(repository), "blobs")} {
		if isUnder(b.root, dir) && !slices.Contains(b.dirs, dir) {
			b.dirs = append(b.dirs, dir)
		}
	}
	names := slices.Clone(own)
	for _, target := range targets {
		if slices.ContainsFunc(b.dirs, func(dir string) bool { return isUnder(dir, target.Path) }) {
			names = append(names, target)
			b.noteManifest(target.Path)
		}
	}
	return b.unneeded(names)
}

// unneeded drops the names that a link needs. A link among those stays, and so needs its own target.
func (b *blobLinks) unneeded(names []safedelete.Name) []safedelete.Name {
	for {
		going, before := pathsOf(names), len(names)
		names = slices.DeleteFunc(names, func(name safedelete.Name) bool { return b.neededBy(name.Path, going) != "" })
		if len(names) == before {
			return names
		}
	}
}

// noteManifest learns of the links that downloads have made to a shared blob since the survey.
func (b *blobLinks) noteManifest(blob string) {
	text, _ := os.ReadFile(blob + hfcache.ManifestSuffix) // only a shared blob has one
	cache := filepath.Join(blob, "../../..")
	for link := range strings.FieldsSeq(string(text)) {
		b.note(filepath.Join(cache, link))
	}
}

// neededBy returns a link that stays and leads to path or to a directory above it, or else "".
func (b *blobLinks) neededBy(path string, going map[string]bool) string {
	for ; path != b.root && isUnder(b.root, path); path = filepath.Dir(path) {
		for _, link := range b.users[path] {
			if going[link] {
				continue
			}
			if _, err := os.Lstat(link); err == nil {
				return link
			}
		}
	}
	return ""
}

var sharedBlob = regexp.MustCompile(`/blobs/[0-9a-f]{2}/[0-9a-f]{64}$`)

// withManifests adds to names the manifests of those that are shared blobs.
func withManifests(names []safedelete.Name) []safedelete.Name {
	for _, name := range names {
		if !sharedBlob.MatchString(name.Path) {
			continue
		}
		if manifest, err := safedelete.NameOf(name.Path + hfcache.ManifestSuffix); err == nil {
			names = append(names, manifest)
		}
	}
	return names
}

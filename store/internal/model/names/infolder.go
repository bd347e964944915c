package names

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/repo"
)

// orInFolder returns err, unless that says that nothing was added under ref, and a folder
// has a model of that name or prefix. Then it says what to do with its files: "delete" or "move".
func orInFolder(err error, r *repo.Repo, ref, verb string) error {
	if !errors.Is(err, chunks.ErrNotFound) {
		return err
	}
	shown := Shown(r)
	if v, resolveErr := shown.Resolve(ref); resolveErr == nil && v.Folder != "" {
		m := shown.inFolder(v.Name, v.Layout)
		return fmt.Errorf("%q is a model in the adopted folder %s, and comes and goes with its files: %s", ref, v.Folder, m.cure(v, ref, verb))
	}
	for h, listErr := range shown.Histories(strings.TrimSuffix(ref, "/") + "/") {
		if m := shown.inFolder(h.Name, h.Current().Layout); listErr == nil && m != nil {
			return fmt.Errorf("the models under %q are in the adopted folder %s, and come and go with their files: %s those, such as %s",
				ref, m.folder.path, verb, h.Current().Source)
		}
	}
	return err
}

func (m *namedModel) cure(v Version, ref, verb string) string {
	switch {
	case m.inCache == "":
		return verb + " its files, at " + v.Source
	case verb != "delete":
		return "moving " + v.Source + " would spoil its cache, so give it another name with `tensorfs tag`"
	case v.Commit == "":
		return "delete its files with `ollama rm " + m.inCache + "`; its manifest is " + v.Source
	case ref == v.Name:
		return "delete its files, at " + path.Join(m.folder.path, m.home)
	}
	return "delete its files with `hf cache rm " + v.Commit + "`; their links are in " + v.Source
}

package models

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/format/sets"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/userfiles/hfcache"
)

// hubRepository is a model in a Hugging Face cache. Each revision is a version of it.
type hubRepository struct {
	*search
	dir, name string
}

func (hubRepository) claims(string) bool { return true }

type revision struct {
	*found
	// rank is highest for the one that should be current.
	rank int
}

func (h hubRepository) models() (models []*found) {
	refs := h.refs()
	var revisions []revision
	for dir := range h.children(path.Join(h.dir, "snapshots")) {
		if name := path.Base(dir.Path); dir.IsDir() && utf8.ValidString(name) && name[0] != '.' {
			revisions = append(revisions, h.revision(dir, refs))
		}
	}
	slices.SortStableFunc(revisions, func(a, b revision) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.modified, b.modified))
	})
	hasMain := false
	for i, r := range revisions {
		isMain := slices.Contains(r.refs, "main")
		if i == len(revisions)-1 && hasMain {
			r.refs = append(r.refs, hfcache.KeptRef)
		}
		r.counter, hasMain = uint64(i+1), hasMain || isMain && r.isWhole()
		models = append(models, r.found)
	}
	return models
}

func (h hubRepository) revision(dir *history.Entry, refs map[string]string) revision {
	described := hfcache.RevisionAt(dir.Path, refs)
	model := h.newModel(h.dir, dir.Path, dir.Path)
	model.name, model.commit, model.refs = h.name, described.Commit, described.Refs
	entries := h.appendAll(nil, dir)
	if model.lacks = dir.Lacks != "" || len(entries) > mostEntries; model.lacks || len(entries) == 0 {
		return revision{model, -1}
	}
	for _, e := range entries[1:] {
		model.add(e, true)
	}
	var files []string
	for _, name := range slices.Sorted(maps.Keys(model.parts)) {
		if model.parts[name].IsFile() {
			files = append(files, name)
		}
	}
	if model.lacks = model.lacks || len(files) == 0; model.lacks {
		return revision{model, -1}
	}
	model.hfTree = h.treeIfPartial(model)
	// Loading a tokenizer moves main too, and must not take the weights off the name.
	const hasWeights = 10
	if slices.Contains(slices.Collect(maps.Values(sets.WeightDirs(files))), true) {
		return revision{model, hasWeights + described.Rank()}
	}
	return revision{model, described.Rank()}
}

func (h hubRepository) refs() map[string]string {
	const largest = 4096
	dir, refs := path.Join(h.dir, "refs"), map[string]string{}
	for e := range h.under(dir) {
		name := strings.TrimPrefix(e.Path, dir+"/")
		if text := h.text(e, largest); len(text) > 0 && utf8.ValidString(name) && !hfcache.IsTemporaryRef(name) {
			refs[name] = strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))
		}
	}
	return refs
}

// treeIfPartial returns the client's list of a commit's files, if the revision has only some of them.
func (h hubRepository) treeIfPartial(model *found) string {
	var tree bytes.Buffer
	text := h.text(h.entry(path.Join(h.dir, "trees", path.Base(model.path)+".json")), 2*add.MaxHFTree)
	isMissing := func(name string) bool { return model.parts[name].Path == "" }
	if !utf8.Valid(text) || json.Compact(&tree, text) != nil || tree.Len() > add.MaxHFTree || !hfcache.TreeHas(tree.String(), isMissing) {
		return ""
	}
	return tree.String()
}

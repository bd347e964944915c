package hfcache

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"unicode/utf8"
)

// ReadTree returns trees/COMMIT.json of a revision's directory, without its spaces: the client's
// list of the files that the commit has upstream. It returns "" for one that the client could not read either.
func ReadTree(revision string) string {
	const largest = 64 << 20
	path := filepath.Join(revision, "../../trees", filepath.Base(revision)+".json")
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > largest {
		return ""
	}
	var compact bytes.Buffer
	if data, err := os.ReadFile(path); err != nil || !utf8.Valid(data) || json.Compact(&compact, data) != nil {
		return ""
	}
	return compact.String()
}

// TreeHas reports whether match is true of the path of any file in what ReadTree has returned.
func TreeHas(tree string, match func(path string) bool) bool {
	var parsed struct{ Files map[string]struct{} }
	if json.Unmarshal([]byte(tree), &parsed) != nil {
		return false
	}
	for path := range parsed.Files {
		if match(path) {
			return true
		}
	}
	return false
}

//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

func (b *bench) resultPath(section string) string {
	return filepath.Join(b.cache, "results", section+".json")
}

func (b *bench) save(section string, r result) {
	check(os.MkdirAll(filepath.Dir(b.resultPath(section)), 0o755))
	check(os.WriteFile(b.resultPath(section), must(json.Marshal(r)), 0o644))
}

func (b *bench) saved(section string) (r result, found bool) {
	text, err := os.ReadFile(b.resultPath(section))
	if errors.Is(err, fs.ErrNotExist) {
		return r, false
	}
	check(json.Unmarshal(must(text, err), &r))
	return r, true
}

// report prints every saved result and puts it in the manual. A section that has none stays as it is.
func (b *bench) report(docs string) {
	for _, s := range sections {
		page := filepath.Join(docs, "performance.md")
		if s.name == "growth" {
			page = filepath.Join(docs, "remotes.md")
		}
		r, found := b.saved(s.name)
		if !found {
			continue
		}
		fmt.Printf("## %s\n\n%s\n", s.name, r.markdown())
		if docs != "" {
			check(os.WriteFile(page, []byte(must(replaceBlock(string(must(os.ReadFile(page))), s.name, r.markdown()))), 0o644))
		}
	}
	size, haveSize := b.saved("size")
	read, haveRead := b.saved("read")
	if docs != "" && haveSize && haveRead {
		check(os.WriteFile(filepath.Join(docs, "performance.svg"), chart(size.Tables[0], read.Tables[0]), 0o644))
	}
}

func replaceBlock(page, name, block string) (string, error) {
	start, end := "<!-- "+name+" -->\n", "<!-- end -->\n"
	before, rest, _ := strings.Cut(page, start)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return "", fmt.Errorf("the manual has no place for the %s tables: add the lines %q and %q", name, start, end)
	}
	return before + start + "\n" + block + "\n" + end + after, nil
}

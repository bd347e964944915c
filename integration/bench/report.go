//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// report prints a section's tables. Unless they are a comparison, it also puts them in the manual.
func (b *bench) report(section string, tables []*table) {
	fmt.Printf("## %s\n\n%s", section, markdown(tables...))
	if b.comparing {
		for _, t := range tables {
			fmt.Print(markdown(againstRelease(t)))
		}
	} else if b.docs != "" {
		rewriteManual(b.docs, section, tables)
	}
}

func rewriteManual(docs, section string, tables []*table) {
	path := filepath.Join(docs, "performance.md")
	if section == "growth" {
		path = filepath.Join(docs, "remotes.md")
	}
	before, _, after := cutBlock(string(must(os.ReadFile(path))), section)
	page := before + "\n" + markdown(tables...) + after
	check(os.WriteFile(path, []byte(page), 0o644))
	if section == "size" || section == "read" {
		check(os.WriteFile(filepath.Join(docs, "performance.svg"), chart(page), 0o644))
	}
}

// cutBlock divides a page around the tables of a section.
func cutBlock(page, section string) (before, block, after string) {
	start, end := "<!-- "+section+" -->\n", "<!-- end -->\n"
	before, rest, _ := strings.Cut(page, start)
	block, after, found := strings.Cut(rest, end)
	if !found {
		check(fmt.Errorf("the manual has no place for the %s tables: add the lines %q and %q", section, start, end))
	}
	return before + start, block, end + after
}

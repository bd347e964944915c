// Package compat tests that what worked with a release still works: its Go API,
// its commands, and the stores and remotes that it wrote.
package compat

import (
	"go/types"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"

	"tensorfs/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func forEachRelease(t *testing.T, test func(t *testing.T, commit string)) {
	for _, commit := range harness.Releases {
		t.Run(commit, func(t *testing.T) { test(t, commit) })
	}
}

func TestGoAPI(t *testing.T) {
	forEachRelease(t, func(t *testing.T, commit string) {
		for _, change := range incompatibilities(t, harness.ReleaseSource(t, commit), harness.Repository()) {
			t.Error(change)
		}
	})
}

// incompatibilities returns what apidiff finds between the modules in two directories.
func incompatibilities(t *testing.T, oldDir, newDir string) (messages []string) {
	for _, change := range apidiff.Changes(flatten(publicPackages(t, oldDir)), flatten(publicPackages(t, newDir))).Changes {
		if !change.Compatible {
			messages = append(messages, change.Message)
		}
	}
	return messages
}

// publicPackages returns the packages in dir that another module can import.
func publicPackages(t *testing.T, dir string) (public []*types.Package) {
	listed, err := packages.Load(&packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedFiles}, "./...")
	must(t, err)
	var paths []string
	for _, p := range listed {
		if p.Name != "main" && len(p.GoFiles) > 0 && !slices.Contains(strings.Split(p.PkgPath, "/"), "internal") {
			paths = append(paths, p.PkgPath)
		}
	}
	if len(paths) == 0 {
		t.Fatalf("%s has no public packages", dir)
	}
	loaded, err := packages.Load(&packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedTypes}, paths...)
	must(t, err)
	for _, p := range loaded {
		if len(p.Errors) > 0 {
			t.Fatalf("%s in %s: %v", p.PkgPath, dir, p.Errors)
		}
		public = append(public, p.Types)
	}
	return public
}

// The check must let a type move behind an alias, and still see what happens to it there.
func TestAPICheckFollowsAliases(t *testing.T) {
	module := func(store, inner string) string {
		return harness.Files{
			"go.mod":                  []byte("module tensorfs\ngo 1.26\n"),
			"store/store.go":          []byte("package store\n" + store),
			"internal/inner/inner.go": []byte("package inner\n" + inner),
			"view/view.go":            []byte("package view\n" + `import ("iter"; "tensorfs/store"); func All() iter.Seq[*store.Tree] { return nil }`),
		}.Write(t, t.TempDir())
	}
	old := module("type Tree struct{ Size int }; func (*Tree) Open(string) {}", "")
	const alias = `import "tensorfs/internal/inner"; type Tree = inner.Moved`
	for _, c := range []struct{ name, store, inner, want string }{
		{"alias", alias, "type Moved struct{ Size int }; func (*Moved) Open(string) {}", ""},
		{"wrapper", `import "tensorfs/internal/inner"; type Tree struct{ Size int; *inner.Moved }`, "type Moved struct{}; func (*Moved) Open(string) {}", ""},
		{"lost method", alias, "type Moved struct{ Size int }", "Open: removed"},
		{"changed method", alias, "type Moved struct{ Size int }; func (*Moved) Open(int) {}", "Open: changed"},
		{"changed field", alias, "type Moved struct{ Size uint }; func (*Moved) Open(string) {}", "Size: changed"},
		{"not comparable", alias, "type Moved struct{ Size int; list []int }; func (*Moved) Open(string) {}", "comparable"},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := strings.Join(incompatibilities(t, old, module(c.store, c.inner)), "\n")
			if !strings.Contains(got, c.want) || c.want == "" && got != "" {
				t.Errorf("the check says %q, want %q", got, c.want)
			}
		})
	}
}

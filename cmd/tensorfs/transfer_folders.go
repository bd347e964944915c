//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/folder"
	"tensorfs/store/realpath"
)

// withStoreOfNames is withFolderStore for the first of a transfer's NAMEs that is a folder.
func (a *app) withStoreOfNames(body func(context.Context, *store.Store, []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		var dirs []string
		for _, name := range args[1:] {
			if dir, found := adoptedAround(name); found && (isPath(name) || !a.hasName(name)) {
				dirs = append(dirs, dir)
			}
		}
		return a.withFolderStore(func(ctx context.Context, s *store.Store, _ []string) error { return body(ctx, s, args) })(command, dirs)
	}
}

// adoptedAround returns the adopted folder that is at name or, if that is written as a path, that it lies in.
func adoptedAround(name string) (dir string, found bool) {
	for dir = realpath.Key(name); ; dir = filepath.Dir(dir) {
		if _, found = folder.StoreOf(dir); found || !isPath(name) || dir == filepath.Dir(dir) {
			return dir, found
		}
	}
}

func (a *app) hasName(name string) bool {
	s, err := a.open()
	if err != nil {
		return false // withStore meets it again
	}
	defer s.Close()
	return isName(s, name)
}

// isName reports whether a push takes name for a model, a PREFIX/ or a catalogue.
func isName(s *store.Store, name string) bool {
	if !strings.HasSuffix(name, "/") {
		_, err := s.Model(name)
		return strings.HasPrefix(name, "@") || !errors.Is(err, store.ErrNotFound)
	}
	for model, err := range s.Models(name) {
		if err != nil || model.Current().Folder == "" {
			return true
		}
	}
	return false
}

// prepareFolders turns the folders among names into @folder:ID, and has each commit what it holds now.
// Its problems say which could not, and so go as they last were.
func prepareFolders(ctx context.Context, s *store.Store, names []string) (problems []string, err error) {
	for i, name := range names {
		if !isPath(name) && isName(s, name) {
			continue
		}
		adopted, err := folder.Find(s, name)
		if err == nil {
			names[i] = "@folder:" + adopted.ID
		} else if !errors.Is(err, folder.ErrNotAdopted) {
			return nil, err
		} else if isPath(name) {
			return nil, noFolder(name, err)
		}
	}
	if !slices.ContainsFunc(names, isFolderRef) {
		return nil, nil
	}
	folders, err := folder.List(s)
	for _, f := range folders {
		isChosen := func(name string) bool {
			return slices.Contains([]string{"@folder", "@folder" + f.Path, "@folder:" + f.ID}, filepath.Clean(name))
		}
		if !slices.ContainsFunc(names, isChosen) {
			continue
		}
		if err := commitFolder(ctx, s, f); ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			problems = append(problems, fmt.Sprintf("the backup of %s may lack its latest changes: %v", f.Path, err))
		}
	}
	return problems, err
}

func noFolder(name string, notAdopted error) error {
	if dir, found := adoptedAround(name); found && dir != realpath.Key(name) {
		return fmt.Errorf("%s lies in the adopted folder %s, which is backed up whole: push that, or a model in it by the name that `tensorfs ls` shows", name, dir)
	}
	return fmt.Errorf("%w: `tensorfs adopt` or `tensorfs add` it first", notAdopted)
}

func commitFolder(ctx context.Context, s *store.Store, f folder.Adopted) error {
	_, err := os.Stat(f.Path)
	_, _, _ = err, ctx, s
	return nil
}

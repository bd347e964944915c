//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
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
			if dir, found := adoptedAround(name); found && isPath(name) {
				dirs = append(dirs, dir)
			}
		}
		return a.withFolderStore(func(ctx context.Context, s *store.Store, _ []string) error { return body(ctx, s, args) })(command, dirs)
	}
}

// adoptedAround returns the adopted folder that is at name, or that it lies in.
func adoptedAround(name string) (dir string, found bool) {
	for dir = realpath.Key(name); ; dir = filepath.Dir(dir) {
		if _, found = folder.StoreOf(dir); found || dir == filepath.Dir(dir) {
			return dir, found
		}
	}
}

// prepareFolders has the folders that names need commit what they hold now, and turns those
// among names into @folder:ID. Its problems say which could not, and so go as they last were.
func prepareFolders(ctx context.Context, s *store.Store, names []string) (problems []string, err error) {
	if len(names) == 0 {
		return nil, nil
	}
	folders, err := folder.List(s)
	if err != nil {
		return nil, err
	}
	dirs := map[int]string{}
	var needed []folder.Adopted
	for i, name := range names {
		adopted, isFolder, err := folderNamed(s, name)
		if err != nil {
			return nil, err
		}
		if isFolder {
			dirs[i], needed = adopted.Path, append(needed, adopted)
		} else {
			needed = append(needed, foldersBehind(s, name, folders)...)
		}
	}
	committed := map[string]bool{}
	for _, f := range needed {
		if committed[f.ID] {
			continue
		}
		committed[f.ID] = true
		if _, err := commitFolder(ctx, s, f); ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			problems = append(problems, fmt.Sprintf("what was pushed of %s may lack its latest changes: %v", f.Path, err))
		}
	}
	for i, dir := range dirs {
		adopted, err := folder.Find(s, dir) // a folder of format 2 has only now got its ID
		if err != nil {
			return nil, err
		}
		names[i] = "@folder:" + adopted.ID
	}
	return problems, nil
}

// folderNamed takes only a path for a folder. A bare word would change its meaning once a model is saved in that directory.
func folderNamed(s *store.Store, name string) (adopted folder.Adopted, isFolder bool, err error) {
	if !isPath(name) {
		if _, found := folder.StoreOf(name); found {
			warn(fmt.Sprintf("%s is taken for the name of a model: to back up the folder, write ./%[1]s", name))
		}
		return adopted, false, nil
	}
	if adopted, err = folder.Find(s, name); errors.Is(err, folder.ErrNotAdopted) {
		err = noFolder(name, err)
	}
	return adopted, err == nil, err
}

// foldersBehind returns those of all that a name stands for, or that its model lies in or may just have come to.
func foldersBehind(s *store.Store, name string, all []folder.Adopted) []folder.Adopted {
	isBehind := func(f folder.Adopted) bool {
		return slices.Contains([]string{"@folder", "@folder" + f.Path, "@folder:" + f.ID}, filepath.Clean(name))
	}
	if !strings.HasPrefix(name, "@") && !strings.HasSuffix(name, "/") {
		model, err := s.Model(name)
		isBehind = func(f folder.Adopted) bool {
			return errors.Is(err, store.ErrNotFound) || err == nil && model.Current().Folder == f.Path
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(f folder.Adopted) bool { return !isBehind(f) })
}

func noFolder(name string, notAdopted error) error {
	if dir, found := adoptedAround(name); found && dir != realpath.Key(name) {
		return fmt.Errorf("%s lies in the adopted folder %s, which is backed up whole: push that, or a model in it by the name that `tensorfs ls` shows", name, dir)
	}
	return fmt.Errorf("%w: `tensorfs adopt` or `tensorfs add` it first", notAdopted)
}

// commitFolder leaves alone a directory that another store serves, as the original of a copied store does.
func commitFolder(ctx context.Context, s *store.Store, f folder.Adopted) (version folder.Version, _ error) {
	now, err := folder.Find(s, f.Path)
	dir, hasStore := folder.StoreOf(f.Path)
	isThere := err == nil && now.ID == f.ID && !f.Released && (!hasStore || realpath.Key(dir) == realpath.Key(s.Dir()))
	if isThere {
		version, err = folder.Commit(ctx, s, f.Path, folder.Everything)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, folder.ErrNotAdopted) || err == nil && !isThere {
		warn("the folder " + f.Path + " is not there, or is another store's: going by its last version")
		return version, nil
	}
	return version, err
}

// commitAllFolders is for a backup. Its problems say what of the folders' files the store does not have.
func commitAllFolders(ctx context.Context, s *store.Store) (problems []string, err error) {
	folders, err := folder.List(s)
	problems = []string{}
	for _, f := range folders {
		if f.Released {
			continue
		}
		switch version, err := commitFolder(ctx, s, f); {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil:
			problems = append(problems, fmt.Sprintf("the backup of %s may lack its latest changes: %v", f.Path, err))
		case version.Lacking > 0:
			problems = append(problems, fmt.Sprintf("the backup of %s lacks %s: `tensorfs status` says which, and why", f.Path, count(version.Lacking, "file")))
		}
	}
	return problems, err
}

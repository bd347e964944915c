package main

import (
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"tensorfs/store"
	"tensorfs/store/folder"
	"tensorfs/store/realpath"
)

// folderFlag names the adopted folders whose models a mount or a server shows to other users.
const folderFlag = "folder"

func addFolderFlag(flags *pflag.FlagSet, dirs *[]string) {
	flags.StringArrayVar(dirs, folderFlag, nil, "let others read the models in the adopted folder `DIR` too, whatever the modes of their files; may be repeated")
}

func isAdopted(folders []folder.Adopted, dir string) bool {
	return slices.ContainsFunc(folders, func(f folder.Adopted) bool { return f.Path == realpath.Key(dir) })
}

func checkAdopted(s *store.Store, dirs []string) error {
	if len(dirs) == 0 {
		return nil
	}
	folders, err := folder.List(s)
	for _, dir := range dirs {
		if err == nil && !isAdopted(folders, dir) {
			return fmt.Errorf("--%s needs a folder that the store %s has adopted, and %s is none: `tensorfs status` lists them", folderFlag, s.Dir(), dir)
		}
	}
	return err
}

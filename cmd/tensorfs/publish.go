package main

import (
	"fmt"

	"github.com/spf13/pflag"

	"tensorfs/store"
)

// folderFlag names the adopted folders whose models a mount or a server shows to other users.
const folderFlag = "folder"

func addFolderFlag(flags *pflag.FlagSet, dirs *[]string) {
	flags.StringArrayVar(dirs, folderFlag, nil, "let others read the models in the adopted folder `DIR` too, whatever the modes of their files; may be repeated")
}

func checkAdopted(s *store.Store, dirs []string) error {
	for _, dir := range dirs {
		if isAdopted, err := s.HasFolder(dir); err != nil {
			return err
		} else if !isAdopted {
			return fmt.Errorf("--%s needs a folder that the store %s has adopted, and %s is none: `tensorfs status` lists them", folderFlag, s.Dir(), dir)
		}
	}
	return nil
}

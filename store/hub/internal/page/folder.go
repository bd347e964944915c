package page

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"tensorfs/store"
)

func folderLabels(folders []store.FolderUsage) (labels []string) {
	for i, folder := range folders {
		label, isWhole := publicPart(folder.Path)
		if !isWhole {
			label = fmt.Sprintf("%s (folder %d)", filepath.Join(label, "…"), i+1)
		}
		labels = append(labels, label)
	}
	return labels
}

// publicPart returns as much of an absolute path as any user of the machine could find by listing directories.
func publicPart(path string) (public string, isWhole bool) {
	const othersMayList = 0o005
	public = "/"
	for name := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		if info, err := os.Stat(public); err != nil || info.Mode()&othersMayList != othersMayList {
			return public, false
		}
		public = filepath.Join(public, name)
	}
	return public, true
}

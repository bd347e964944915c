//go:build linux

package capture

import (
	"io"
	"path"
	"regexp"
	"strings"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/userfiles/walk"
)

// loginInURL finds the token with which a repository was cloned.
var loginInURL = regexp.MustCompile(`https?://[^/\s]+@`)

// The reasons of Omission.
const (
	Excluded       = "it is excluded"
	HasCredentials = "it holds credentials"
)

// Omission says why an entry is not even named in a version, or returns "". What is under such a directory is left out too.
func Omission(dir *backing.Dir, exclude walk.Patterns, e backing.Entry) string {
	_, isStub := e.Stub()
	switch name := path.Base(e.Path); {
	case e.Path != "." && exclude.Match(e.Path):
		return Excluded
	case strings.HasPrefix(name, history.Restoring):
		return "it is part of a restore that has not finished"
	case !e.IsFile() && !e.IsDir() && !e.IsLink():
		return "it is a pipe, a socket or a device"
	case !e.IsFile() && !isStub:
		return ""
	case history.IsCredential(e.Path), name == "config" && isGitConfigWithLogin(dir, e.Path):
		return HasCredentials
	}
	return ""
}

func isGitConfigWithLogin(dir *backing.Dir, name string) bool {
	if inGit, _ := regexp.MatchString(`(^|/)\.git/`, name); !inGit {
		return false
	}
	file, err := dir.OpenUnnoticed(name)
	if err != nil {
		return false // nor can it be copied
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, 1<<20))
	return err != nil || loginInURL.Match(text)
}

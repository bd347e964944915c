package names

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

const (
	maxNameLength    = 1024
	maxSegmentLength = 255
)

// CheckValid reports why name cannot be the name of a model, or nil.
func CheckValid(name string) error {
	refuse := func(cause string) error { return fmt.Errorf("%q cannot be a name: %s", name, cause) }
	switch {
	case len(name) > maxNameLength:
		return fmt.Errorf("a name has at most %d bytes, and this one has %d", maxNameLength, len(name))
	case !utf8.ValidString(name) || strings.Contains(name, "\x00"):
		return refuse("it must be UTF-8 text")
	case strings.Contains(name, "@"):
		return refuse("@ separates a name from an ID")
	}
	for segment := range strings.SplitSeq(name, "/") {
		if segment == "" || segment == "." || segment == ".." {
			return refuse(`no part between slashes may be empty, "." or ".."`)
		} else if len(segment) > maxSegmentLength {
			return refuse(fmt.Sprintf("a part between slashes has at most %d bytes", maxSegmentLength))
		}
	}
	return nil
}

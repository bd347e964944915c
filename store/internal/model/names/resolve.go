package names

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// minDigits is how much of an ID a user must write.
const minDigits = 8

// Resolve finds the version that ref means: NAME, NAME@ID or ID.
func (c Source) Resolve(ref string) (Version, error) {
	name, digits, pinned := strings.Cut(ref, "@")
	h, err := c.Model(name)
	switch {
	case !pinned && errors.Is(err, chunks.ErrNotFound) && isStartOfID(ref):
		return c.resolveID(strings.ToLower(ref))
	case err != nil:
		return Version{}, err
	case !pinned:
		return c.Versions(h)[len(h.Versions)-1], nil
	case !isStartOfID(digits):
		return Version{}, fmt.Errorf("%q needs %d or more hex digits of an ID after the @: `tensorfs log %s` lists them", ref, minDigits, name)
	}
	return c.resolvePinned(h, digits)
}

// ResolveTree returns the tree of the version that ref means.
func (c Source) ResolveTree(ref string) (*read.Tree, error) {
	version, err := c.Resolve(ref)
	if err != nil {
		return nil, err
	}
	return c.Tree(version.Layout)
}

func (c Source) resolvePinned(h tables.History, digits string) (Version, error) {
	matches := slices.DeleteFunc(c.Versions(h), func(v Version) bool { return !strings.HasPrefix(v.Snapshot.String(), strings.ToLower(digits)) })
	if len(matches) == 0 {
		return Version{}, fmt.Errorf("%q is %w: `tensorfs log %s` lists the versions", h.Name+"@"+digits, chunks.ErrNotFound, h.Name)
	}
	newest := matches[len(matches)-1]
	if slices.ContainsFunc(matches, func(v Version) bool { return v.Snapshot != newest.Snapshot }) {
		return Version{}, ambiguous(digits)
	}
	return newest, nil
}

func (c Source) resolveID(digits string) (Version, error) {
	ids, err := c.SnapshotIDs(wholeBytes(digits))
	if err != nil {
		return Version{}, err
	}
	ids = slices.DeleteFunc(ids, func(id object.ID) bool { return !strings.HasPrefix(id.String(), digits) })
	if len(ids) == 0 {
		return Version{}, unknown(digits)
	}
	if len(ids) > 1 {
		return Version{}, ambiguous(digits)
	}
	if version, err := c.Snapshot(ids[0].String()); !errors.Is(err, chunks.ErrNotFound) {
		return version, err
	}
	unnamed, err := c.TreeOfSnapshot(ids[0])
	if errors.Is(err, chunks.ErrNotFound) {
		return Version{}, unknown(digits)
	} else if err != nil {
		return Version{}, err
	}
	return NewVersion("", unnamed.Summary()), nil
}

// Snapshot returns the earliest version, of any name, whose ID is the only one to start with digits.
func (c Source) Snapshot(digits string) (Version, error) {
	if !isStartOfID(digits) {
		return Version{}, unknown(digits)
	}
	var matches []Version
	for version, err := range c.Snapshots(wholeBytes(digits)) {
		if err != nil {
			return Version{}, err
		}
		if strings.HasPrefix(version.Snapshot.String(), digits) {
			matches = append(matches, version)
		}
	}
	if len(matches) != 1 {
		return Version{}, unknown(digits)
	}
	return matches[0], nil
}

func isStartOfID(text string) bool {
	return len(text) >= minDigits && len(text) <= 2*len(object.ID{}) && strings.Trim(text, "0123456789abcdefABCDEF") == ""
}

// wholeBytes decodes hex digits, less an odd last one.
func wholeBytes(digits string) []byte {
	prefix, _ := hex.DecodeString(digits[:len(digits)&^1])
	return prefix
}

func ambiguous(digits string) error {
	return fmt.Errorf("more than one ID starts with %s: give more digits", digits)
}

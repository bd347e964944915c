package hfcache

import "path"

// RevisionAt describes a directory in snapshots/ for one who has read the refs elsewhere
// than from a disk. refs has the name that each holds.
func RevisionAt(dir string, refs map[string]string) Revision {
	name := path.Base(dir)
	return Revision{Commit: commitFor(name), Dir: dir, Refs: refsTo(name, refs)}
}

// IsTemporaryRef reports whether a file in refs/ was being written when its client ended.
func IsTemporaryRef(name string) bool { return temporaryRef.MatchString(name) }

// Rank is highest for the revision that should be current.
func (r Revision) Rank() int { return r.rank() }

//go:build linux

package adopt

import "tensorfs/store/internal/storage/object"

// Status is the state of a folder. Its paths are relative to the folder.
type Status struct {
	Adopted
	Mounted bool `json:"mounted"`
	// PID is the process that serves it, or 0.
	PID int `json:"pid"`
	// Silent is set if its mount has died or does not answer. The figures are then those of the store.
	Silent bool `json:"silent"`
	// Absent is set if the directory is not at Path, and Foreign if it then is
	// another store's: this one has pulled the folder, or is a copy.
	Absent  bool `json:"absent"`
	Foreign bool `json:"foreign"`
	// Beneath has the processes that the mount has not reached. Nothing is absorbed until they have ended.
	Beneath []Process `json:"beneath"`
	// Files and Plain count all regular files, as they look through the mount.
	Files int   `json:"files"`
	Plain int64 `json:"plain"`
	// Holes is the part of Plain that takes no room in plain files either, and so is no saving.
	Holes int64 `json:"holes"`
	// Stored is what they take now: those that are plain, and in the store all that the current version and the absorbed files need.
	Stored int64 `json:"stored"`
	// Version is the current one, or nil. OldVersions counts the others, and OldBytes is what they hold beyond Stored.
	Version     *Version `json:"version"`
	OldVersions int      `json:"old_versions"`
	OldBytes    int64    `json:"old_bytes"`
	// Evicted is the part of what the absorbed files need that only the backup has.
	Evicted int64 `json:"evicted"`
	// NotStored is what the current version lacks, and so would a restore.
	NotStored []Note `json:"not_stored"`
	// Absorbed and AbsorbedBytes count the files that are in the store.
	Absorbed      int   `json:"absorbed"`
	AbsorbedBytes int64 `json:"absorbed_bytes"`
	// Shared is how much of their originals a snapshot or a reflink held too. The disk gains that only once those go.
	Shared int64 `json:"shared_originals"`
	// NeedsRoom is how much to free on the store's disk for the files that did not fit.
	NeedsRoom int64 `json:"needs_room"`
	// Waiting files are yet to be absorbed. Those that are LeftAlone will not be, as things stand.
	Waiting   []Note `json:"waiting"`
	LeftAlone []Note `json:"left_alone"`
	// Missing files have lost their stubs while the folder was not mounted. Their content is kept.
	Missing []Missing `json:"missing"`
	// Damage has what is known without reading every byte, as Verify does.
	Damage []Note `json:"damage"`
}

// Note says something of one path.
type Note struct {
	Path   string `json:"path"`
	Bytes  int64  `json:"bytes"`
	Reason string `json:"reason"`
}

// Missing is an absorbed file that has no stub.
type Missing struct {
	Path  string `json:"path"`
	Bytes int64  `json:"bytes"`
	// ID is that of a snapshot that holds it alone, for export.
	ID object.ID `json:"id"`
	// Record names it to Drop.
	Record string `json:"record"`
}

// NewStatus returns the Status of a folder of which nothing is known.
func NewStatus(adopted Adopted) Status {
	return Status{
		Adopted: adopted, Beneath: []Process{},
		Waiting: []Note{}, LeftAlone: []Note{}, Missing: []Missing{}, Damage: []Note{}, NotStored: []Note{},
	}
}

package handover

// Format numbers all that passes between keepers and workers: the messages, the kinds, and the
// contents of records and of shared memory. A record may get more fields at its end. Any other
// change needs a new Format, and workers of different Formats cannot follow each other.
const Format = 1

// Kind says what a kept file or a record is. One that is added comes last.
type Kind uint8

// The comments give the ID, if there are several of a Kind.
const (
	// CommandSocket and KeeperSocket are the daemon's listeners.
	CommandSocket Kind = iota + 1
	KeeperSocket

	// Log is the file of a mount's records.
	Log
	// Order is what the mount was asked for with. It is written last, once the mount answers.
	Order
	// Resumes counts the workers that have died while they took up the mount.
	Resumes
	// MountPoint is the path that was mounted on, and a lock on the directory that the mount covers.
	MountPoint

	// Device is the mount's /dev/fuse, and Slots the memory that its requests are read into.
	Device
	Slots
	// Answered has, by slot, the last request whose changes are in the log.
	Answered
	// Init is the kernel's first request.
	Init
	// Lookups counts, by node, how often the kernel has been given it.
	Lookups
	// Node says, by node, how to find it again.
	Node
	// Handle is, by handle, an open file and how it was opened.
	Handle
	// Listing has, by handle, the entries of a directory that is being read.
	Listing
	// Backing marks, by its ID, a file that the kernel passes through to. LastBacking is the newest ID.
	Backing
	LastBacking

	// Pins are the files that hold a worker's pins, by random IDs.
	Pins

	// Folder is an adopted folder's identity and its real directory. Claim is its staging directory.
	Folder
	Claim
	// Nameless is, by node, an inode that has lost its last name.
	Nameless
	// BroughtBack is, by node, the plain file that has taken the place of an open stub.
	BroughtBack
	// InodeNumber is the number that a plain file shows since it was brought back.
	InodeNumber
)

// Key names a kept file or a record within one mount.
type Key struct {
	Kind Kind
	ID   uint64
}

// NoFile stands in the place of a descriptor.
const NoFile = -1

package daemon

import (
	"tensorfs/store/folder"
)

// Order says what to mount. It and the messages travel as gob, also between versions: add fields, but change none.
type Order struct {
	// Dir is a real path.
	Dir string

	IsFolder       bool
	Settings       folder.Settings
	RestoreMissing bool
	// FirstRound starts by absorbing all that is there, settled or not.
	FirstRound bool

	// The rest is for a store's mount. Its paths are absolute.
	AllowOther, VerifyOnOpen bool
	Folders                  []string
	Remote                   string
	CacheSize                int64
	Push                     bool
	// Environment is a RemoteEnvironment. Of two values for a variable the last counts.
	Environment []string

	// Token tells the repetition of an order from another one.
	Token string
	// The worker adds the mount's Device, whether it Has a Store yet, and the name of the server that its Remote has led to.
	Device     uint64
	HasStore   bool
	RemoteName string
}

type verb int

const (
	// mountDir is answered once the Order's mount does.
	mountDir verb = iota + 1
	// awaitFirstRound is answered now and then, until the one of the Order's Dir is over.
	awaitFirstRound
	// hold is answered at once, and after the end of each mount.
	hold
	// endMounts is answered once they have ended, or are detached.
	endMounts
	// ping is answered once the worker has taken up all mounts.
	ping
)

// request is all that a client sends on one connection.
type request struct {
	Verb  verb
	Order Order
}

type reply struct {
	Mounted
	Error string
	// Done and Total count the bytes of a first round, until it IsOver.
	Done, Total int64
	IsOver      bool
}

// Mounted is the outcome of an Order.
type Mounted struct {
	Worker int
	// Log is the path of the daemon's log, or "".
	Log string
	// ByOtherOrder is set if the folder was mounted already, so that the Order has had no effect.
	ByOtherOrder bool
}

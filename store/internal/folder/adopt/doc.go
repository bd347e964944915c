// Package adopt keeps adopted folders. A [Folder] absorbs files and gives space back,
// its [Node]s show the directory as if nothing had moved, and [Release] leads back
// to plain files. docs/folders.md has the rules, and the order of steps that keeps them.
//
//	adopting            refuse.go, identity.go, succession.go, register.go
//	absorbing           run.go, absorb.go, worker.go, small.go, room.go
//	the mount's calls   node.go, directory.go, handle.go, attrs.go, atime.go, bringback.go, writeback.go
//	the next worker     save.go, resume.go
//	freeing             scan.go, sweep.go, drop.go, gone.go, strays.go
//	commands            estimate.go, status.go, status_scan.go, status_lookup.go, missing.go, release.go
//
// It needs Linux. Package folder has the documentation for users.
package adopt

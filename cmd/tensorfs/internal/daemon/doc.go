// Package daemon serves all of one user's mounts of a store. A keeper holds the mounts, and starts
// a worker that answers their requests and takes commands. docs/daemon.md has the design.
//
// It needs Linux.
package daemon

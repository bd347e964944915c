// Package handover lets a worker leave with its keeper what the next worker needs to go on
// with a mount: open files, and records in a log in memory. docs/daemon.md has the design.
//
// It needs Linux. It is public only so that packages cmd and fusefs can use it, and may change with any version.
package handover

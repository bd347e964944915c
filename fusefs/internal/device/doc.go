// Package device reads a mount's requests from /dev/fuse, so that each is answered once, whichever worker dies.
//
// The keeper has the same open file, so the kernel goes on waiting for an answer to what a dead worker has read.
// Each request is read straight into a slot of memory that the keeper holds too, and its reply is put beside it.
// The next worker sends the replies that were ready, and handles the other requests again.
// No kernel has to resend anything.
package device

package disk

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// readDirect reads past the page cache, unless that holds the range already.
// It declines where the kernel or the file system cannot, and on any failure.
func (f *File) readDirect(buffer []byte, offset int64, size int) (data []byte, ok bool) {
	skip := int(offset % block)
	start, length := offset-int64(skip), (skip+size+block-1)/block*block
	var cached unix.Cachestat_t
	err := unix.Cachestat(uint(f.Fd()), &unix.CachestatRange{Off: uint64(start), Len: uint64(length)}, &cached, 0)
	if err != nil || int(cached.Cache)*unix.Getpagesize() >= length {
		return nil, false
	}
	if _, err := unix.FcntlInt(f.Fd(), unix.F_SETFL, unix.O_DIRECT); err != nil {
		return nil, false
	}
	aligned := buffer[-uintptr(unsafe.Pointer(&buffer[0]))%block:][:length]
	n, _ := unix.Pread(int(f.Fd()), aligned, start)
	_, _ = unix.FcntlInt(f.Fd(), unix.F_SETFL, 0)
	return aligned[skip:][:size], n >= skip+size
}

// bypassCache empties the file's page cache where the file system has no direct reads.
func bypassCache(file *os.File) {
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETFL, unix.O_DIRECT); err != nil {
		Uncache(file)
	}
}

// Uncache makes the next read of a file come from its device, but for the pages
// that someone has mapped or has yet to write back. Without it the read is still right.
func Uncache(file *os.File) { UncacheRange(file, 0, 0) }

// UncacheRange is Uncache for a range. A size of 0 reaches to the end.
func UncacheRange(file *os.File, offset, size int64) {
	_ = unix.Fadvise(int(file.Fd()), offset, size, unix.FADV_DONTNEED)
}

// StartWriteback has the device start on a range, and does not wait. Only Sync tells whether it succeeded.
func (f *File) StartWriteback(offset, size int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, size, unix.SYNC_FILE_RANGE_WRITE)
}

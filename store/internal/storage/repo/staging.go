package repo

import (
	"math/rand/v2"
	"strconv"
)

// Staging is a directory for files that are not yet part of the store. It is
// named after a lock slot, so whoever finds that slot free may remove it.
type Staging struct {
	Dir   string
	Close func()
}

// NewStaging makes an empty staging directory.
func (r *Repo) NewStaging() (Staging, error) {
	if err := r.SweepStaging(); err != nil {
		return Staging{}, err
	}
	slot := stagingSlots + rand.Int64N(slotRange)
	unlock, err := r.share(slot)
	if err != nil {
		return Staging{}, err
	}
	dir := stagingDir + "/" + strconv.FormatInt(slot, 16)
	if err := r.Disk.Mkdir(dir); err != nil {
		unlock()
		return Staging{}, err
	}
	return Staging{dir, func() {
		_ = r.Disk.Remove(dir) // or the next sweep will
		unlock()
	}}, nil
}

// SweepStaging removes what dead processes have left.
func (r *Repo) SweepStaging() error {
	entries, err := r.Disk.List(stagingDir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		slot, err := strconv.ParseInt(entry.Name(), 16, 64)
		if err != nil || slot < 0 { // not a staging directory, such as the "-1" in stores of format 2
			continue
		}
		held, err := r.heldSlots(slot, slot+1)
		if err != nil {
			return err
		}
		if len(held) == 0 {
			_ = r.Disk.Remove(stagingDir + "/" + entry.Name()) // another sweep may be at it too
		}
	}
	return nil
}

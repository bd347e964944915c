package pack

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"sync"

	"tensorfs/store/atomicfile"
	"tensorfs/store/internal/storage/parity"
	"tensorfs/store/internal/sys/disk"
)

// ParityDir is where a store keeps the parity of its packs. It is apart from
// them so that a pack can be given parity without being written again.
const ParityDir = "parity"

// ParityPath is the place in a store of the pack's parity, if it has any.
func (n Name) ParityPath() string { return ParityDir + "/" + n.String() }

// HasParity is false if the pack's parity is missing, or in part cut off, wiped or another pack's.
// Faults that it can correct in itself do not count. Usually the pack need not be read.
func HasParity(ctx context.Context, d *disk.Disk, name Name) (bool, error) {
	if isEvicted, err := IsEvicted(d, name); isEvicted || err != nil {
		return isEvicted, err // its parity has gone with it to the backup
	}
	size, err := d.SizeOf(name.Path())
	if err != nil {
		return false, err
	}
	blocks, err := readSectors(d, name.ParityPath(), 0, int(parity.Size(size)))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if parity.AreSealed(blocks.bytes, name, size) {
		return true, nil
	}
	scrubber := NewScrubber(d)
	if err := scrubber.Scrub(ctx, name); err != nil {
		return false, err
	}
	if scrubber.Found()[name].Unprotected == 0 {
		return true, nil
	}
	slog.Warn(name.ParityPath() + " is damaged, and no longer protects its pack: `tensorfs verify` checks the whole store")
	return false, nil
}

// Remove deletes a pack with its parity and its outline.
func Remove(d *disk.Disk, name Name) error {
	if exists, err := d.Exists(name.OutlinePath()); err != nil {
		return err
	} else if exists {
		if err := d.Remove(name.OutlinePath()); err != nil {
			return err
		}
	}
	return Evict(d, name)
}

// Evict deletes a pack and its parity, and leaves any outline.
func Evict(d *disk.Disk, name Name) error {
	if err := d.Remove(name.Path()); err != nil {
		return err
	}
	return d.Remove(name.ParityPath())
}

// RemoveStrayParity deletes the parity that has outlasted its pack. Nobody may be writing packs.
func RemoveStrayParity(d *disk.Disk) error {
	names, err := namesIn(d, ParityDir)
	if err != nil {
		return err
	}
	for _, name := range names {
		exists, err := Exists(d, name)
		if err == nil && !exists {
			err = d.Remove(name.ParityPath())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Sync makes durable the packs and parity that a killed process may have just put in place.
func Sync(d *disk.Disk) error {
	for _, dir := range []string{".", Dir, ParityDir} {
		if err := d.Sync(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// makeParityDir is left until there is parity, as on a full disk it would stop rm and gc.
func makeParityDir(d *disk.Disk) error { return MakeDir(d, ParityDir) }

// MakeDir makes a durable directory at the top of a store, unless it exists.
func MakeDir(d *disk.Disk, dir string) error {
	if exists, err := d.Exists(dir); exists || err != nil {
		return err
	}
	if err := d.Mkdir(dir); err != nil {
		return err
	}
	return d.Sync(".")
}

// Mend writes a pack and its parity again as they were before the faults that
// parity can correct. It works in the directory staging, and the caller keeps gc away.
func Mend(d *disk.Disk, staging string, name Name) error {
	m := mender{NewScrubber(d), staging, name}
	if err := m.rewritePack(false); err != nil {
		return err
	}
	return m.rewriteParity(false)
}

// Protect gives every stripe of a pack working parity, for the bytes that it holds
// now. What the old parity could not correct is then lost for good.
func Protect(d *disk.Disk, staging string, name Name) error {
	m := mender{NewScrubber(d), staging, name}
	err := m.rewriteParity(true)
	if !errors.Is(err, ErrUnreadable) {
		return err
	}
	if err := m.rewritePack(true); err != nil {
		return err
	}
	return mender{NewScrubber(d), staging, name}.rewriteParity(true)
}

type mender struct {
	*Scrubber
	staging string
	name    Name
}

func (m mender) eachStripe(use func(parity.Place, stripe) error) error {
	size, err := m.Size(m.name)
	if err != nil {
		return err
	}
	for number := range parity.Stripes(size) {
		st, err := m.stripe(m.name, number)
		if err != nil {
			return err
		}
		if err := use(parity.Place{File: m.name, Stripe: number}, st); err != nil {
			return err
		}
	}
	return nil
}

// rewritePack writes zeros for a sector that it cannot read only if it may give that up.
func (m mender) rewritePack(giveUp bool) error {
	temp := m.staging + "/" + m.name.String()
	err := atomicfile.Write(m.disk, m.name.Path(), temp, func(file *disk.File) error {
		return m.eachStripe(func(_ parity.Place, st stripe) error {
			if err := st.checkReadable(0, len(st.data)); err != nil && !giveUp {
				return err
			}
			_, err := file.Write(st.data)
			return err
		})
	})
	if err != nil {
		return err
	}
	return m.disk.Sync(Dir)
}

// rewriteParity keeps the block of a stripe that is beyond repair, unless it may give that up.
func (m mender) rewriteParity(giveUp bool) error {
	var blocks []byte
	if err := m.eachStripe(func(at parity.Place, st stripe) error {
		switch {
		case st.unprotected && st.block != nil && !giveUp:
			blocks = append(blocks, st.block...)
		case len(st.unreadable) > 0:
			return st.checkReadable(0, len(st.data))
		default:
			blocks = append(blocks, parity.BlockOf(at, st.data)...)
		}
		return nil
	}); err != nil {
		return err
	}
	if err := makeParityDir(m.disk); err != nil {
		return err
	}
	return m.disk.WriteFile(m.name.ParityPath(), m.staging+"/"+m.name.String()+".parity", blocks)
}

// logged has the packs, by their full paths, whose faults this process has logged.
var logged sync.Map

// LogCorrections says once for each pack that reads have needed its parity.
func (s *Scrubber) LogCorrections() {
	for name, health := range s.Found() {
		if health.Corrected == 0 {
			continue
		}
		if _, again := logged.LoadOrStore(s.disk.Path(name.Path()), true); !again {
			slog.Warn(name.Path() + " has a bad sector, which its parity has made up for: run `tensorfs verify --repair`")
		}
	}
}

package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/errgroup"

	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/parity"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/userfiles/volume"
)

// ErrNotKept comes with a failure of the store's own disk, which need not stop a read.
var ErrNotKept = errors.New("the store cannot take a pack back")

// errNeedless is for a pack that has come back, or been freed, since a reader missed it.
var errNeedless = notKept(errors.New("it is not evicted"))

func notKept(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrNotKept, err)
}

// download is one pack on its way. Readers get each stripe as soon as it has been checked.
type download struct {
	fetcher *Fetcher
	ctx     context.Context
	name    pack.Name
	// asCure says that the pack is not evicted, but damaged or missing.
	asCure bool
	// users has one for the download itself. The last closes file.
	users   atomic.Int32
	prepare func() error

	// prepare sets these.
	size    int64
	parity  func() ([]byte, error)
	stripes []stripe
	dir     string
	unstage func()
	file    *disk.File

	claiming  sync.Mutex
	isUnsound atomic.Bool
	// err is set before ended is closed.
	ended chan struct{}
	err   error
}

// A stripe is fetched by whoever has claimed it, who sets err before closing ended.
type stripe struct {
	isClaimed bool
	ended     chan struct{}
	err       error
}

func (s *stripe) end(err error) {
	s.err = err
	close(s.ended)
}

// newDownload needs f.mu.
func newDownload(f *Fetcher, name pack.Name, asCure bool) *download {
	d := &download{fetcher: f, ctx: f.ctx, name: name, asCure: asCure, ended: make(chan struct{})}
	d.users.Store(1)
	d.prepare = sync.OnceValue(d.start)
	return d
}

func (d *download) leave() {
	if d.users.Add(-1) == 0 && d.file != nil {
		_ = d.file.Close() // it has been synced, or is given up
	}
}

func (d *download) ask(request func(*link.Place) error) error { return d.fetcher.ask(d.ctx, request) }

func (d *download) start() (err error) {
	store := d.fetcher.disk
	if err := d.checkNeeded(); err != nil {
		return err
	}
	if d.size, err = d.findSize(); err != nil {
		return err
	}
	// What users write comes before what can be fetched again.
	if free, total := volume.Space(store.Root); total > 0 && free-d.size < min(total/20, 1<<30) {
		return notKept(syscall.ENOSPC)
	}
	if d.dir, d.unstage, err = d.fetcher.staging(); err != nil {
		return notKept(err)
	}
	if d.file, err = store.Create(d.dir + "/pack"); err != nil {
		return notKept(err)
	}
	d.parity = sync.OnceValues(func() (blocks []byte, err error) {
		err = d.ask(func(place *link.Place) (err error) {
			blocks, err = place.ReadParity(d.ctx, d.name, d.size)
			return err
		})
		return blocks, err
	})
	go func() { _, _ = d.parity() }() // beside the first stripe, which then asks for the result
	d.stripes = make([]stripe, (d.size+parity.StripeSize-1)/parity.StripeSize)
	for i := range d.stripes {
		d.stripes[i].ended = make(chan struct{})
	}
	return nil
}

func (d *download) checkNeeded() error {
	isEvicted, err := pack.IsEvicted(d.fetcher.disk, d.name)
	if err == nil && !isEvicted && !d.asCure {
		return errNeedless
	}
	return notKept(err)
}

func (d *download) findSize() (size int64, err error) {
	if outline, err := pack.ReadOutline(d.fetcher.disk, d.name); err == nil {
		return outline.Size, nil
	}
	err = d.ask(func(place *link.Place) (err error) {
		size, err = place.Size(d.ctx, d.name.Path())
		return err
	})
	return size, err
}

// claim returns the stripes from first on that nobody has claimed, up to one that somebody has, and up to size.
func (d *download) claim(first int, size int64) []stripe {
	d.claiming.Lock()
	defer d.claiming.Unlock()
	end := first
	for ; end < len(d.stripes) && !d.stripes[end].isClaimed && size > 0; end++ {
		d.stripes[end].isClaimed, size = true, size-parity.StripeSize
	}
	return d.stripes[first:end]
}

// fetch gets claimed stripes in one request.
func (d *download) fetch(first int, claimed []stripe) error {
	if len(claimed) == 0 { // a reader was first
		return nil
	}
	start := int64(first) * parity.StripeSize
	size := min(int64(len(claimed))*parity.StripeSize, d.size-start)
	err := d.ask(func(place *link.Place) error {
		return place.Stream(d.ctx, d.name.Path(), start, size, func(data []byte, offset int64) error {
			if err := d.keep(data, offset); err != nil {
				return err
			}
			claimed[0].end(nil)
			claimed = claimed[1:]
			return nil
		})
	})
	for i := range claimed {
		claimed[i].end(err)
	}
	d.file.StartWriteback(start, size)
	return err
}

// keep asks a second time for a stripe that parity cannot correct. It then takes it as it is, since most objects in it may be whole.
func (d *download) keep(data []byte, offset int64) error {
	blocks, err := d.parity()
	if err != nil {
		return err
	}
	isSound := func() bool { return link.Correct(d.name, data, offset, blocks).Unprotected == 0 }
	if blocks == nil {
		d.isUnsound.Store(true)
	} else if !isSound() {
		if err := d.ask(func(place *link.Place) error { return place.ReadAt(d.ctx, d.name.Path(), data, offset) }); err != nil {
			return err
		}
		if !isSound() {
			d.isUnsound.Store(true)
		}
	}
	_, err = d.file.WriteAt(data, offset)
	return notKept(err)
}

func (d *download) readAt(p []byte, offset int64) error {
	if err := d.prepare(); err != nil {
		return err
	}
	end := offset + int64(len(p))
	if end > d.size {
		return io.EOF
	}
	for i := int(offset / parity.StripeSize); int64(i)*parity.StripeSize < end; i++ {
		if err := d.await(i); err != nil {
			return err
		}
	}
	_, err := d.file.ReadAt(p, offset)
	return notKept(err)
}

func (d *download) await(i int) error {
	if claimed := d.claim(i, link.PieceSize); len(claimed) > 0 {
		d.users.Add(1)
		go func() {
			defer d.leave()
			d.fetcher.wanted <- struct{}{}
			defer func() { <-d.fetcher.wanted }()
			_ = d.fetch(i, claimed) // the stripes have any error
		}()
	}
	<-d.stripes[i].ended
	return d.stripes[i].err
}

// fetchAll returns once every stripe has ended. After a failure it makes no more requests.
func (d *download) fetchAll() (err error) {
	requests, failed := errgroup.WithContext(d.ctx)
	for i := 0; i < len(d.stripes) && failed.Err() == nil; i++ {
		if d.isClaimed(i) {
			continue
		}
		d.fetcher.others <- struct{}{}
		claimed := d.claim(i, link.RequestSize)
		requests.Go(func() error {
			defer func() { <-d.fetcher.others }()
			return d.fetch(i, claimed)
		})
	}
	err = cmp.Or(requests.Wait(), d.ctx.Err())
	for i := range d.stripes {
		if len(d.claim(i, 1)) > 0 {
			d.stripes[i].end(err)
		}
		err = cmp.Or(err, d.await(i))
	}
	return err
}

func (d *download) isClaimed(i int) bool {
	d.claiming.Lock()
	defer d.claiming.Unlock()
	return d.stripes[i].isClaimed
}

func (d *download) run() error {
	err := d.prepare()
	if d.unstage != nil {
		defer d.unstage()
	}
	if err != nil {
		return err
	}
	if err := d.fetchAll(); err != nil {
		return err
	}
	if err := d.checkNeeded(); err != nil {
		return err
	}
	if isLocal, err := d.fetcher.disk.Exists(d.name.Path()); err != nil {
		return notKept(err)
	} else if isLocal && d.isUnsound.Load() {
		return fmt.Errorf("the backup's %s is %w too", d.name.Path(), chunks.ErrDamaged)
	}
	return notKept(d.install())
}

// install moves the parity first, so that the pack is never without.
func (d *download) install() error {
	store := d.fetcher.disk
	blocks, err := d.parity()
	if err == nil && blocks != nil {
		if err = pack.MakeDir(store, pack.ParityDir); err == nil {
			err = store.WriteFile(d.name.ParityPath(), d.dir+"/parity", blocks)
		}
	}
	if err = cmp.Or(err, d.file.Sync()); err != nil {
		return err
	}
	d.file.DropCache() // or a model would be cached twice, once encoded and once decoded
	if err := store.Rename(d.dir+"/pack", d.name.Path()); err != nil {
		return err
	}
	return store.Sync(pack.Dir)
}

package store

import (
	"context"

	"tensorfs/store/internal/replica"
	"tensorfs/store/internal/shipment"
)

// Remote is a place for immutable objects, such as package remote opens. Its
// methods are called concurrently, and again if they fail with anything but
// fs.ErrNotExist or fs.ErrPermission.
type Remote interface {
	// String names the place, and differs between places.
	String() string
	// List returns the size of each object whose name starts with prefix.
	List(ctx context.Context, prefix string) (map[string]int64, error)
	// ReadAt fills p from an object.
	ReadAt(ctx context.Context, name string, p []byte, offset int64) error
	// Write makes an object appear whole and durably.
	Write(ctx context.Context, name string, data []byte) error
}

type (
	// TransferOptions adjusts Push and Pull. Names chooses what moves: a model's
	// NAME, the models under PREFIX/, or the catalogues whose kinds start with
	// KIND for @KIND. By default everything does but adopted folders, which are @folder.
	TransferOptions = replica.Options
	// Transferred is the result of Push or Pull. Its Problems say what could not move; the rest did.
	Transferred = replica.Transferred
	// Superseded gives two snapshots of a name. From is nil for a new name.
	Superseded = replica.Superseded
	// AttachOptions adjusts Attach: the CacheSize on disk, the catalogues to Push as they change, and a Log.
	AttachOptions = replica.AttachOptions
)

// Push sends a remote the versions and catalogue items that it lacks, and of
// those only the missing chunks. Any number of stores may push at once. A push
// that fails leaves the remote valid, and the next one goes on from there.
func (s *Store) Push(ctx context.Context, remote Remote, options TransferOptions) (Transferred, error) {
	return replica.Push(ctx, s.repo.Until(ctx), remote, options)
}

// Pull fetches the versions and catalogue items that the store lacks, and of
// those only the missing chunks, each checked against its hash. For models that
// options names it also replaces damaged chunks. A pull that fails keeps what
// it has fetched, until GC, and the next one goes on from there.
func (s *Store) Pull(ctx context.Context, remote Remote, options TransferOptions) (Transferred, error) {
	return replica.Pull(ctx, s.repo.Until(ctx), remote, options)
}

// Attach returns the store with a remote's models and catalogue items showing
// wherever it has none of that name. Their bytes are fetched when they are
// read. Changes, Verify and Usage still concern the store alone. Closing the
// result pushes what is left to push.
func (s *Store) Attach(ctx context.Context, remote Remote, options AttachOptions) (*Store, error) {
	attachment, err := replica.Attach(ctx, s.repo, remote, options)
	if err != nil {
		return nil, err
	}
	r := s.repo.Reopen() // so that closing one store does not end the other's leases
	return &Store{r, attachment.Under(r), attachment}, nil
}

// AskRemote looks for news of an attached remote now, rather than within a few
// seconds. Without one, or while it is out of reach, it does nothing.
func (s *Store) AskRemote() { s.upstream.Ask() }

// UpgradeRemote raises a remote to the latest format, after which older versions
// of tensorfs refuse it. A push never does that. It returns the formats before and after.
func UpgradeRemote(ctx context.Context, remote Remote) (from, to int, err error) {
	from, err = replica.Raise(ctx, remote)
	return from, shipment.LatestFormat, err
}

// upstream is what a Store needs of an attached remote.
type upstream interface {
	Ask()
	Close()
}

type noUpstream struct{}

func (noUpstream) Ask()   {}
func (noUpstream) Close() {}

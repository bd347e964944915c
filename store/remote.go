package store

import (
	"context"
	"time"

	"tensorfs/store/internal/remote/admin"
	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/remote/transfer"
	"tensorfs/store/internal/remote/wire"
)

// Remote is a place for immutable objects, such as package remote opens. Its
// methods are called concurrently, and again if they fail with anything but
// fs.ErrNotExist or fs.ErrPermission.
type Remote interface {
	// String names the place, and differs between places.
	String() string
	// Scan calls visit, one call at a time, for each object whose name starts with prefix.
	Scan(ctx context.Context, prefix string, visit func(name string, size int64, modified time.Time)) error
	// ReadAt fills p from an object.
	ReadAt(ctx context.Context, name string, p []byte, offset int64) error
	// Write makes an object appear whole and durably.
	Write(ctx context.Context, name string, data []byte) error
	// Delete removes an object durably. It is no error if there is none.
	// A remote that never deletes returns fs.ErrPermission.
	Delete(ctx context.Context, name string) error
}

type (
	// TransferOptions adjusts Push and Pull. Names chooses what moves: a model's NAME,
	// the models under PREFIX/, the catalogues whose kinds start with KIND for @KIND, and
	// adopted folders for @folder, @folder/PATH or @folder:ID. By default everything does but
	// adopted folders. A Push then reports those among its Problems, unless NoFolders is set.
	// A Pull fetches a folder's newest version, or with AllVersions all. A model that lies in a folder
	// is pushed only by its NAME, and is an ordinary model at the remote.
	TransferOptions = transfer.Options
	// Transferred is the result of Push or Pull. Its Problems say what could not move; the rest did.
	Transferred = transfer.Transferred
	// Superseded gives two snapshots of a name. From is nil for a new name.
	Superseded = transfer.Superseded
	// AttachOptions adjusts Attach: the CacheSize on disk, the catalogues to Push as they change, and a Log.
	AttachOptions = transfer.AttachOptions
	// RemoteCatalogue counts a remote's Items under a Name such as @neuron, or @folder/PATH for an adopted folder.
	// A folder also has an ID and Versions, and is Own if it was adopted with this store.
	RemoteCatalogue = admin.Catalogue
	// RemoteGCOptions adjusts GCRemote: the Grace period, which is a day by default, DryRun and Progress.
	RemoteGCOptions = admin.GCOptions
	// RemoteCollected is the result of GCRemote: the bytes Freed, and those Waiting until Due.
	RemoteCollected = admin.Collected
)

// Push sends a remote the versions and catalogue items that it lacks, and of
// those only the missing chunks. Any number of stores may push at once. A push
// that fails leaves the remote valid, and the next one goes on from there.
// A version that was removed from the remote goes only if options spell out its name.
// Of a folder it sends the current version, which folder.Commit brings up to date.
func (s *Store) Push(ctx context.Context, remote Remote, options TransferOptions) (Transferred, error) {
	return transfer.Push(ctx, s.repo.Until(ctx), remote, options)
}

// Pull fetches the versions and catalogue items that the store lacks, and of
// those only the missing chunks, each checked against its hash. For models that
// options names it also replaces damaged chunks. A pull that fails keeps what
// it has fetched, until GC, and the next one goes on from there.
func (s *Store) Pull(ctx context.Context, remote Remote, options TransferOptions) (Transferred, error) {
	return transfer.Pull(ctx, s.repo.Until(ctx), remote, options)
}

// Attach returns the store with a remote's models and catalogue items showing
// wherever it has none of that name. Their bytes are fetched when they are
// read. Changes, Verify and Usage still concern the store alone. Closing the
// result pushes what is left to push.
func (s *Store) Attach(ctx context.Context, remote Remote, options AttachOptions) (*Store, error) {
	attachment, err := transfer.Attach(ctx, s.repo, remote, options)
	if err != nil {
		return nil, err
	}
	r := s.repo.Reopen() // so that closing one store does not end the other's pins
	return &Store{r, attachment.Under(r), attachment}, nil
}

// AskRemote looks for news of an attached remote now, rather than within a few
// seconds. Without one, or while it is out of reach, it does nothing.
func (s *Store) AskRemote() { s.upstream.Ask() }

// ListRemote returns a remote's models whose names start with prefix, and all its catalogues, in order.
// With an ErrDamaged, which means that some may be missing, it still returns the rest.
func (s *Store) ListRemote(ctx context.Context, remote Remote, prefix string) (models []Model, _ []RemoteCatalogue, err error) {
	histories, catalogues, err := admin.List(ctx, s.repo.Until(ctx), remote, prefix)
	for _, h := range histories {
		models = append(models, newModel(h))
	}
	return models, catalogues, err
}

// RemoveRemote is Remove at a remote. It changes no store.
// A Push that spells out the name brings its versions back.
func (s *Store) RemoveRemote(ctx context.Context, remote Remote, ref string, options RemoveOptions) ([]Version, error) {
	return admin.Remove(ctx, s.repo.Until(ctx), remote, ref, options.DryRun)
}

// PruneRemote is to Prune what RemoveRemote is to Remove.
func (s *Store) PruneRemote(ctx context.Context, remote Remote, prefix string, keep int, options RemoveOptions) ([]Version, error) {
	return admin.Prune(ctx, remote, prefix, keep, options.DryRun)
}

// RemoveRemoteItems is RemoveRemote for the items of a catalogue, which ref names as ListRemote does.
// "@folder" stands for all adopted folders, and "@unnamed" for the trees that VerifyRemote finds without a record.
// "@folder/PATH" means this store's folder of that path if it has one, and "@folder:ID" any one folder.
func (s *Store) RemoveRemoteItems(ctx context.Context, remote Remote, ref string, options RemoveOptions) ([]RemoteCatalogue, error) {
	return admin.RemoveItems(ctx, s.repo.Until(ctx), remote, ref, options.DryRun)
}

// PruneRemoteFolders removes from a remote all but the last keep versions of the folders that ref
// means, as for RemoveRemoteItems, and the absorbed files that none of those has. keep is at least 1.
func (s *Store) PruneRemoteFolders(ctx context.Context, remote Remote, ref string, keep int, options RemoveOptions) ([]RemoteCatalogue, error) {
	return admin.PruneFolders(ctx, s.repo.Until(ctx), remote, ref, keep, options.DryRun)
}

// GCRemote frees what no name or catalogue item of a remote needs, beside any
// number of pushes, pulls, mounts and other GCRemotes. One call withdraws a pack,
// and one after the grace period deletes it.
func GCRemote(ctx context.Context, remote Remote, options RemoteGCOptions) (RemoteCollected, error) {
	return admin.GC(ctx, remote, options)
}

// VerifyRemote reads all that a remote's names and catalogue items need, and checks
// each chunk's hash. It marks damaged packs there, so that a Push replaces what they held.
func VerifyRemote(ctx context.Context, remote Remote, options VerifyOptions) (Verified, error) {
	return admin.Verify(ctx, remote, options)
}

// UpgradeRemote raises a remote to the latest format, after which older versions
// of tensorfs refuse it. So does the first write. It returns the formats before and after.
func UpgradeRemote(ctx context.Context, remote Remote) (from, to int, err error) {
	from, err = state.Upgrade(ctx, remote)
	return from, wire.LatestFormat, err
}

package holding

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	"tensorfs/store/hub/internal/upstream"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/userfiles/walk"
)

// ErrChanged occurs when another process has changed the name during a Put that is not Wanted. Nothing has been stored.
var ErrChanged = errors.New("the model has been changed meanwhile")

// Incoming is a file that the store lacks.
type Incoming struct {
	// Header is read here and there, and then Content from start to end.
	Header, Content io.ReaderAt
	// Finish returns the file's ID, once its bytes are known to be those that the upstream lists.
	Finish func() (object.ID, error)
}

// Request is a commit to store.
type Request struct {
	Commit *upstream.Commit
	// Refs are the branches and tags that lead to it.
	Refs []string
	// Incoming gives a file that the store lacks, or nil if the version is to do without it.
	Incoming func(upstream.Entry) *Incoming
	// Wanted is set for an add. Its version becomes the current one, held files
	// are read before they count, and a second try need not fetch what the first has finished.
	Wanted bool
	// Options must have a Name.
	Options add.Options
}

// putter stores one Request.
type putter struct {
	store *Store
	Request
	batch *batch.Batch
	files files
}

// Put makes a version of the files of a commit that are held or incoming.
func (s *Store) Put(ctx context.Context, request Request) (add.Added, error) {
	r := s.repo.Until(ctx)
	// From here on gc takes nothing, so what is found to be held stays so.
	b, err := batch.Begin(r)
	if err != nil {
		return add.Added{}, err
	}
	defer b.Close()
	versions, err := s.Versions(request.Options.Name)
	if err != nil {
		return add.Added{}, err
	}
	if n := len(versions); !request.Wanted && n > 0 && !CameFrom(versions[n-1].Source, request.Commit.Name) {
		return add.Added{}, fmt.Errorf("%q has been given to another model meanwhile", request.Options.Name)
	}
	p := &putter{store: s, Request: request, batch: b}
	fetched, err := p.gather(versions)
	if err != nil {
		return add.Added{}, err
	}
	fetched.Plan = func(before tables.History, record *journal.Record) error {
		if !p.Wanted && !reflect.DeepEqual(before.Versions, versions) {
			return ErrChanged
		}
		return errors.Join(s.planListing(record, p.Commit), p.planAccess(record, before.Versions))
	}
	return add.Fetch(ctx, r, names.Shown(r), b, fetched, request.Options)
}

func (p *putter) planAccess(record *journal.Record, versions []journal.Version) error {
	if p.Commit.IsRecalled {
		return nil // its access is the strictest of all versions, which must not spread to the others
	}
	return planAccess(p.store.repo.Indexed, record, p.Commit.Name, p.Commit.ID, p.Commit.Access, versions, p.Commit.ID)
}

// gather finds out where each file is to come from.
func (p *putter) gather(versions []journal.Version) (add.Fetched, error) {
	excluded, err := walk.ParsePatterns(p.Options.Exclude)
	if err != nil {
		return add.Fetched{}, err
	}
	finder, err := p.store.newFinder(versions)
	if err != nil {
		return add.Fetched{}, err
	}
	p.files = files{byPath: map[string]source{}}
	cuts, isPartial := map[string]object.FileLayout{}, false
	for _, file := range p.Commit.Entries {
		if file.Type != upstream.File || excluded.Cover(file.Path) {
			continue
		}
		from := source{Entry: file}
		if from.held, err = p.findHeld(finder, file); err != nil {
			return add.Fetched{}, err
		} else if from.held != nil {
			cuts[file.Path] = *from.held.tree.Cuts[from.held.index]
		} else if from.incoming = p.Incoming(file); from.incoming == nil {
			isPartial = true
			continue
		}
		p.files.add(from)
	}
	if len(p.files.paths) == 0 {
		return add.Fetched{}, fmt.Errorf("%q has no files at %s that are not excluded", p.Commit.Name, p.Commit.ID)
	}
	origin := journal.Version{Source: Scheme + p.Commit.Name, Commit: p.Commit.ID, Refs: p.Refs}
	// A version that has passed for whole, as after an add that excluded files, goes on doing so.
	passesForWhole := func(v journal.Version) bool { return v.Commit == p.Commit.ID && v.HFTree == "" }
	if isPartial && !slices.ContainsFunc(versions, passesForWhole) {
		origin.HFTree = clientTree(p.Commit)
	}
	return add.Fetched{
		Origin: origin, Entries: p.files.entries(), Held: cuts, Headers: headers{p.files}, Files: contents{p.files, p.store},
		IsPublic: p.Commit.Access == upstream.Public, IsWanted: p.Wanted, OnFile: p.onFile,
	}, nil
}

func (p *putter) findHeld(finder *finder, file upstream.Entry) (*heldFile, error) {
	held, found, err := finder.find(file)
	if err == nil && !found && p.Wanted {
		held, found = p.leftOver(file)
	}
	if !found {
		return nil, err
	} else if !p.Wanted {
		return &held, nil
	}
	if etag, err := p.store.hash(held, file); err != nil || etag != file.ETag() {
		return nil, err
	}
	return &held, nil
}

func (p *putter) leftOverKey(file upstream.Entry) object.ID {
	return memoKey("layout", p.Commit.Name, file.ETag())
}

// leftOver finds what an add that did not finish has stored of a file, unless gc has come since.
func (p *putter) leftOver(file upstream.Entry) (_ heldFile, found bool) {
	layout, _ := p.store.repo.Indexed.Memo(p.leftOverKey(file)) // without it, the file is fetched
	if len(layout) != len(object.ID{}) {
		return heldFile{}, false
	}
	tree, err := p.store.own.Tree(object.ID(layout))
	return heldFile{tree, 0}, err == nil
}

// onFile checks that the bytes that were stored are those that were checked.
func (p *putter) onFile(entry object.Entry, cut object.FileLayout) (err error) {
	from := p.files.byPath[entry.Path]
	var want object.ID
	if from.held != nil {
		want = from.held.entry().ID
	} else if want, err = from.incoming.Finish(); err != nil {
		return err
	}
	if entry.ID != want {
		return fmt.Errorf("%q of %q has changed on its way into the store: fetch it again", entry.Path, p.Commit.Name)
	}
	p.store.setETag(entry.ID, from.Entry, from.ETag())
	const worthKeeping = 1 << 20
	if !p.Wanted || entry.Size < worthKeeping {
		return nil
	}
	entry.Path = "file"
	alone, err := add.PutListing(p.batch, object.Snapshot{entry}, object.Layout{Files: []object.FileLayout{cut}})
	if err == nil {
		err = p.batch.Commit(func(record *journal.Record) error { return p.planAccess(record, nil) })
	}
	if err == nil {
		p.store.repo.SetMemo(p.leftOverKey(from.Entry), alone.Layout[:])
	}
	return err
}

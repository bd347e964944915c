// Package add turns files into objects: it cuts them at their tensors, finds
// bases for deltas, and gives the result a name.
package add

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/model/inspect"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/progress"
	"tensorfs/store/internal/userfiles/hfcache"
	"tensorfs/store/internal/userfiles/walk"
)

// ErrRefused occurs when a model to be added is damaged. Options.Force overrides it.
var ErrRefused = errors.New("nothing was added; --force stores the files as they are")

// Options adjusts an add. The zero value is ready to use.
type Options struct {
	// Name defaults to the path's last element, and then replaces only a
	// model that came from the same path.
	Name string
	// Base names the model to store deltas against. By default each tensor finds its own.
	Base string
	// Exclude holds glob patterns. One without a slash matches a name at any depth.
	Exclude []string
	// FollowLinks stores a directory outside the path in the place of the link to it.
	FollowLinks bool
	// Force stores a damaged model as it is.
	Force bool
	// DropXattrs lets a move delete files with extended attributes, which no store keeps.
	DropXattrs bool
	// DryRun gives the result that the add would, and writes nothing.
	DryRun   bool
	Progress progress.Func

	// withParent makes the default name the path's last two elements.
	withParent bool
}

// Walk returns how an add to the store in dir walks its path.
func Walk(options Options, dir string) walk.Options {
	return walk.Options{Exclude: options.Exclude, Store: dir, Follow: func(string) bool { return options.FollowLinks }}
}

// Added is the result of an add.
type Added struct {
	names.Version
	// Unchanged is set when the name showed this tree already.
	Unchanged bool `json:"unchanged"`
	// Held counts the model's bytes that the store had already, and Stored
	// the bytes that the rest take on disk.
	Held   int64 `json:"held"`
	Stored int64 `json:"stored"`
	// Healed counts the damaged objects that have been replaced.
	Healed int64 `json:"healed"`
	// Notices say what was skipped or forced.
	Notices []string `json:"notices"`
}

// Path stores a directory, or one file, as the current version of a name.
// options.Base is looked up in shown.
func Path(ctx context.Context, r *repo.Repo, shown names.Source, path string, options Options) (Added, error) {
	a, err := pathAdder(r, shown, path, options)
	if err != nil {
		return Added{}, err
	}
	return a.runAlone(ctx)
}

func pathAdder(r *repo.Repo, shown names.Source, path string, options Options) (*adder, error) {
	origin, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	a := &adder{repo: r, shown: shown, options: options, path: path, name: NameFor(origin, options)}
	a.mayReplace = func(was journal.Version) error {
		if samePath(was.Source, origin) {
			return nil
		}
		return fmt.Errorf("%q came from %s: to replace it, or to choose another, give a name after the path", a.name, cmp.Or(was.Source, "elsewhere"))
	}
	a.place = func(before tables.History, version journal.Version, load chunks.Loader) ([]journal.Version, error) {
		err := a.checkReplacing(before)
		if err != nil && version.Snapshot == before.Current().Snapshot {
			return nil, nil // another process has just added the same from elsewhere
		}
		version.Source, version.Commit = origin, hfcache.CommitOf(origin)
		if version.Commit != "" {
			stored, err := load.Snapshot(version.Snapshot)
			if err != nil {
				return nil, err
			}
			version.HFTree = a.hfTreeOf(before, version, stored)
		}
		return before.Next(version), err
	}
	return a, nil
}

// NameFor returns the name that Add gives to an absolute path.
func NameFor(path string, options Options) string {
	if parent := filepath.Base(filepath.Dir(path)); options.withParent && parent != "/" {
		return parent + "/" + filepath.Base(path)
	}
	return cmp.Or(options.Name, filepath.Base(path))
}

func samePath(a, b string) bool {
	realA, errA := filepath.EvalSymlinks(a)
	realB, errB := filepath.EvalSymlinks(b)
	return a == b || a != "" && errA == nil && errB == nil && realA == realB
}

// adder stores one path under one name.
type adder struct {
	repo       *repo.Repo
	shown      names.Source
	options    Options
	path, name string
	// commit is the upstream revision that path is part of, if it comes from a cache.
	commit string
	// excuse, if set, may take damage out of a report before that is judged.
	excuse func(report *format.Report)
	// mayReplace says why a name that the user has not spelt out must keep its current version.
	mayReplace func(was journal.Version) error
	// place returns the versions that the name gains. load also finds what is not yet committed.
	place func(before tables.History, version journal.Version, load chunks.Loader) ([]journal.Version, error)
	// rehearsal is nil, unless this is a dry run.
	rehearsal *rehearsal

	result Added
}

func (a *adder) source() source { return source{a.path, Walk(a.options, a.repo.Dir())} }

func (a *adder) checkReplacing(before tables.History) error {
	if a.options.Name != "" || len(before.Versions) == 0 {
		return nil
	}
	return a.mayReplace(before.Current())
}

// checkName refuses, before any byte is read, a name that the commit would refuse.
func (a *adder) checkName() error {
	if err := names.CheckValid(a.name); err != nil {
		return err
	}
	before, err := a.repo.Latest.HistoryToChange(a.name)
	if err != nil {
		return err
	}
	return a.checkReplacing(before)
}

// runAlone is run for an add that shares no rehearsal with others.
func (a *adder) runAlone(ctx context.Context) (added Added, err error) {
	err = rehearseIf(a.options.DryRun, a.repo, func(re *rehearsal) error {
		a.rehearsal = re
		added, err = a.run(ctx)
		return err
	})
	return added, err
}

func (a *adder) run(ctx context.Context) (Added, error) {
	if err := a.checkName(); err != nil {
		return Added{}, err
	}
	files, err := a.source().walk()
	if err != nil {
		return Added{}, err
	}
	input, err := a.examine(files)
	if err != nil {
		return Added{}, err
	}
	if a.rehearsal != nil {
		input.OnChunk = a.rehearsal.follow(files)
		return a.put(ctx, a.rehearsal.batch, files, input)
	}
	a.makeRoom(input)
	b, err := batch.Begin(a.repo)
	if err != nil {
		return Added{}, err
	}
	defer b.Close()
	return a.put(ctx, b, files, input)
}

// put stores input in a batch, which may have served before, and commits it.
func (a *adder) put(ctx context.Context, b *batch.Batch, files *walk.Tree, input Input) (_ Added, err error) {
	b.Held.Store(0)
	b.Stored.Store(0)
	b.Healed.Store(0)
	if input.Earlier, err = listingOfCommit(a.repo, a.name, a.commit); err != nil {
		return Added{}, err
	}
	version, changes, err := a.source().store(ctx, b, files, input)
	if err != nil {
		return Added{}, err
	}
	if err := a.judge(changes...); err != nil {
		return Added{}, err
	}
	if err := a.dropDamagedCopies(b, version); err != nil {
		return Added{}, err
	}
	if err := ctx.Err(); err != nil {
		return Added{}, err
	}
	if err := a.commitVersion(b, version, files); err != nil {
		return Added{}, err
	}
	a.result.Held, a.result.Stored, a.result.Healed = b.Held.Load(), b.Stored.Load(), b.Healed.Load()
	return a.result, nil
}

// examine finds the tensors of files, and refuses a damaged model.
func (a *adder) examine(files *walk.Tree) (Input, error) {
	report, err := inspect.Examine(files)
	if err != nil {
		return Input{}, err
	}
	a.result.Notices = notices(files, report)
	if a.excuse != nil {
		a.excuse(report)
	}
	if err := a.judge(report.Damage...); err != nil {
		return Input{}, err
	}
	input := Input{
		Entries: files.Entries, Files: files, Parts: report.Parts,
		Advance:  progress.Counter(a.options.Progress, files.Size()),
		OnDamage: func(damage *format.Damage) error { return a.judge(damage) },
	}
	input.Base, err = a.base()
	return input, err
}

// base returns the model that the user has chosen to store deltas against, or nil.
func (a *adder) base() (*read.Listing, error) {
	if a.options.Base == "" {
		return nil, nil
	}
	base, err := a.shown.ResolveTree(a.options.Base)
	if err != nil {
		return nil, err
	}
	return base.Listing, nil
}

// judge refuses damage, or with Force turns it into notices.
func (a *adder) judge(damage ...*format.Damage) error {
	const mostErrors = 10
	var errs []error
	for _, d := range damage {
		errs = append(errs, d)
		a.result.Notices = append(a.result.Notices, d.Path+" "+d.Cause+"; stored as it is")
	}
	if len(errs) == 0 || a.options.Force {
		return nil
	}
	return errors.Join(append(errs[:min(len(errs), mostErrors)], ErrRefused)...)
}

func (a *adder) commitVersion(b *batch.Batch, version journal.Version, files *walk.Tree) error {
	public, err := publicOf(b.Reader().Load, version, files)
	if err != nil {
		return err
	}
	var edit names.Edit = func(before tables.History) (change journal.NameChange, err error) {
		change.Add, err = a.place(before, version, b.Reader().Load)
		a.result.Unchanged = before.After(change).SameSnapshots(before)
		return change, err
	}
	return b.Commit(func(record *journal.Record) error {
		after, err := names.Plan(a.repo, record, a.name, b.Reader().Load, edit.WithPublic(version.Snapshot, public))
		a.result.Version = names.NewVersion(a.name, after.Latest(version.Snapshot))
		return err
	})
}

// publicOf goes by the snapshot, which may also have files from an earlier import. Those count as private.
func publicOf(load chunks.Loader, version journal.Version, files *walk.Tree) (public journal.Public, err error) {
	snapshot, err := load.Snapshot(version.Snapshot)
	isPublic := files.Public()
	if isPublic["."] {
		public.Set(journal.Top)
	}
	for i, entry := range snapshot {
		if isPublic[entry.Path] {
			public.Set(i)
		}
	}
	return public, err
}

// Plain puts a directory, or one file, into a batch as plain bytes and without a name.
func Plain(ctx context.Context, r *repo.Repo, b *batch.Batch, path string, exclude []string) (names.Version, error) {
	from := source{path, walk.Options{Exclude: exclude, Store: r.Dir()}}
	files, err := from.walk()
	if err != nil {
		return names.Version{}, err
	}
	// A catalogue item has no use for a link to nothing.
	if len(files.DeadLinks) > 0 {
		return names.Version{}, fmt.Errorf("%s: bring that file back, or remove the link", files.DeadLinks[0].Finding())
	}
	version, changes, err := from.store(ctx, b, files, Input{Entries: files.Entries, Files: files})
	if err != nil {
		return names.Version{}, err
	}
	if len(changes) > 0 {
		return names.Version{}, changes[0]
	}
	return names.NewVersion("", version), nil
}

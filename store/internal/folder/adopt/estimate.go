//go:build linux

package adopt

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"slices"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/progress"
	"tensorfs/store/internal/userfiles/volume"
)

// Estimate returns the Status that a directory would have once it was adopted,
// or the error with which Adopt would refuse it. It encodes every file that
// would be absorbed, and changes nothing. Stored leaves out what the store has already.
func Estimate(ctx context.Context, r *repo.Repo, path string, settings Settings, report progress.Func) (Status, error) {
	f, err := open(r, path, nil, nil)
	if err != nil {
		return Status{}, err
	}
	defer f.Close()
	if err := f.check(ctx, false); err != nil {
		return Status{}, fmt.Errorf("cannot adopt %s: %w", f.path, err)
	}
	found := &scan{settings: entry{Adopted: Adopted{Path: path, Settings: settings}}, items: map[string]*fileState{}}
	if err := f.walk(ctx, found, map[string]bool{".": true}); err != nil {
		return Status{}, err
	}
	due := slices.DeleteFunc(slices.Clone(found.large), func(c candidate) bool { return c.obstacle != "" })
	found.large = slices.DeleteFunc(found.large, func(c candidate) bool { return c.obstacle == "" })
	status, err := f.statusOf(ctx, found)
	if err != nil {
		return status, err
	}
	status.NotStored = append(status.NotStored, found.omitted...)
	err = f.rehearse(ctx, f.worthAbsorbing(ctx, f.newFinder(), due, settings), found, &status, report)
	return status, err
}

// rehearse moves files, in status only, into the store.
func (f *Folder) rehearse(ctx context.Context, due []candidate, found *scan, status *Status, report progress.Func) error {
	var total int64
	for _, c := range due {
		total += c.Size
	}
	advance := progress.Counter(report, total)
	f.sortToAbsorb(due)
	finder := f.newFinder()
	stored, err := add.Rehearse(ctx, f.repo, func(put func(add.Input) error) error {
		for _, c := range due {
			shared, err := f.rehearseOne(c, finder, put, advance)
			if ctx.Err() != nil {
				return ctx.Err()
			} else if err != nil {
				status.LeftAlone = append(status.LeftAlone, Note{c.Path, c.Size, err.Error()})
				continue
			}
			status.Absorbed, status.AbsorbedBytes = status.Absorbed+1, status.AbsorbedBytes+c.Size
			status.Stored, status.Shared = status.Stored-roomOf(c.Attr), status.Shared+shared
		}
		return f.rehearseCopies(ctx, due, found, put)
	})
	status.Stored += stored
	return err
}

// rehearseCopies stores the files that stay plain, as a version would.
func (f *Folder) rehearseCopies(ctx context.Context, due []candidate, found *scan, put func(add.Input) error) error {
	notCopied := map[string]bool{}
	for _, c := range slices.Concat(due, found.large) {
		notCopied[c.Path] = true
	}
	for _, note := range found.omitted {
		notCopied[note.Path] = true
	}
	var copies object.Snapshot
	err := f.dir.Walk(".", func(e backing.Entry, err error) error {
		if notCopied[e.Path] {
			return fs.SkipDir
		} else if err == nil && e.IsFile() && e.Size < largestCopy && whyPrivate(e, f.root) == "" {
			copies = append(copies, object.Entry{Path: e.Path, Size: e.Size})
		}
		return ctx.Err()
	})
	slices.SortFunc(copies, func(a, b object.Entry) int { return cmp.Compare(a.Path, b.Path) })
	for some := range slices.Chunk(copies, 128) {
		files := &model{dir: f.dir, reader: f.reader}
		for _, e := range some {
			files.paths = append(files.paths, e.Path)
		}
		_ = put(add.Input{Entries: some, Files: files}) // a version also does without a file that cannot be read
	}
	return cmp.Or(err, ctx.Err())
}

func (f *Folder) rehearseOne(c candidate, finder *finder, put func(add.Input) error, advance func(int64)) (shared int64, err error) {
	if err := f.checkParent(c.Path); err != nil {
		return 0, err
	}
	ref, err := f.dir.Resolve(c.Path)
	if err != nil {
		return 0, err
	}
	defer ref.Close()
	file, err := ref.OpenUnnoticed()
	if err != nil {
		return 0, err
	}
	defer file.Close()
	input := finder.input(c.Path, file, c.Size)
	input.Files, input.Advance = byPath{&model{f.dir, f.reader, []string{c.Path}}}, advance
	return volume.SharedBytes(file), put(input)
}

// byPath shows a model's one file as an absorbed one. It can still open that when a later file needs it as a base.
type byPath struct{ *model }

func (b byPath) Paths() []string                  { return []string{stub.Content} }
func (b byPath) Open(string) (format.File, error) { return b.model.Open(b.paths[0]) }

// Package check finds damage in a store, repairs it, and rebuilds the index.
package check

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/zeebo/blake3"

	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/model/warm"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/progress"
)

// VerifyOptions adjusts Verify.
type VerifyOptions struct {
	// Ref limits the check to one version. By default it covers the whole store.
	Ref      string
	Progress progress.Func
}

// Verified is the result of Verify.
type Verified struct {
	// Files and Bytes count what was checked. A file that versions share is read once.
	Files  int      `json:"files"`
	Bytes  int64    `json:"bytes"`
	Damage []Damage `json:"damage"`
	// Unprotected counts the packs of which some part has no parity that works. That is no damage.
	Unprotected int `json:"unprotected_packs"`
	// Evicted counts those of the Files of which only the local part was checked.
	Evicted int `json:"evicted_files"`
}

// Damage is one thing that Verify found wrong.
type Damage struct {
	// Model is NAME@ID, an adopted folder or a catalogue item. It is empty for the store's own files.
	Model string `json:"model"`
	// File is empty when none of the model's files can be found.
	File  string `json:"file,omitempty"`
	Cause string `json:"cause"`
	Cure  string `json:"cure"`
	// Correctable is set for faults that parity makes up for, so that nothing is lost yet.
	Correctable bool `json:"correctable,omitempty"`
}

const (
	orByFetching  = ", or run `tensorfs verify --repair --remote URL`"
	cureByAdding  = "add a good copy again" + orByFetching
	cureByRepair  = "run `tensorfs verify --repair`"
	cureByReindex = "run `tensorfs reindex`"
)

// badWarmCopy is damage that leaves the stored file whole.
type badWarmCopy struct{ error }

func (b badWarmCopy) Unwrap() error { return b.error }

type verifier struct {
	repo     *repo.Repo
	scrubber *pack.Scrubber
	checker  read.Checker
	result   Verified
	advance  func(int64)
	// checked has the outcome for each file, by the hash of its ID and its spans, and for each one-file tree.
	checked map[object.ID]error

	// What Repair needs to know.
	lostTrees     map[object.ID]bool
	badWarmCopies []listedFile
	badOutlines   []pack.Name
}

type listedFile struct {
	listing *read.Listing
	entry   int
}

// Verify reads every chunk and every whole file from the device, and checks their hashes and the packs' parity.
func Verify(ctx context.Context, r *repo.Repo, options VerifyOptions) (Verified, error) {
	v, err := verify(ctx, r, options)
	return v.result, err
}

func verify(ctx context.Context, r *repo.Repo, options VerifyOptions) (*verifier, error) {
	v := &verifier{repo: r, scrubber: pack.NewScrubber(r.Disk), result: Verified{Damage: []Damage{}}, checked: map[object.ID]error{}, lostTrees: map[object.ID]bool{}}
	v.checker = read.CheckerThrough(r, v.scrubber).Local()
	err := r.WithoutGC(func() error {
		if options.Ref == "" {
			return v.checkStore(ctx, options.Progress)
		}
		version, err := names.Shown(r).Resolve(options.Ref)
		if err != nil {
			return err
		}
		return v.checkVersions(ctx, []names.Version{version}, options.Progress)
	})
	v.noteFaults()
	return v, err
}

func (v *verifier) checkStore(ctx context.Context, report progress.Func) error {
	var versions []names.Version
	for h, err := range v.repo.Latest.Histories("") {
		if err != nil {
			return err
		}
		versions = append(versions, names.Versions(h)...)
	}
	if err := v.checkVersions(ctx, versions, report); err != nil {
		return err
	}
	if err := v.checkItems(ctx); err != nil {
		return err
	}
	skipped, err := gc.Skipped(v.repo)
	if err != nil {
		return err
	}
	for _, version := range skipped {
		v.result.Damage = append(v.result.Damage, Damage{Model: version.String(), Cause: gc.ErrSkipped.Error(), Cure: gc.CureForSkipped})
	}
	if err := v.scrubPacks(ctx); err != nil {
		return err
	}
	uncacheJournalAndIndex(v.repo)
	if err := v.checkJournal(); err != nil {
		return err
	}
	return v.repo.Indexed.CheckAll()
}

func (v *verifier) checkVersions(ctx context.Context, versions []names.Version, report progress.Func) error {
	var total int64
	for _, version := range versions {
		total += version.Size
	}
	v.advance = progress.Counter(report, total)
	for _, version := range versions {
		if err := v.checkTree(ctx, version.Ref(), version.Layout); err != nil {
			return err
		}
	}
	return nil
}

func (v *verifier) checkItems(ctx context.Context) error {
	v.advance = func(int64) {}
	for hold, err := range v.repo.Indexed.Holds(nil) {
		if kind, _ := hold.Item(); err == nil && hold.IsItem() && !strings.HasPrefix(kind, stub.Kinds) {
			err = v.checkTree(ctx, hold.String(), hold.Layout)
		}
		if err != nil {
			return err
		}
	}
	return v.checkFolders(ctx)
}

// note adds err to the result if it is damage in layout, and otherwise returns it.
func (v *verifier) note(err error, model, file string, layout object.ID) error {
	if !errors.Is(err, chunks.ErrDamaged) {
		return err
	}
	v.add(model, Finding{Path: file, Cause: err, Layout: layout}, cureByAdding)
	return nil
}

// add notes damage. cure is for bytes that the store has lost.
func (v *verifier) add(model string, found Finding, cure string) {
	if errors.Is(found.Cause, chunks.ErrAbsent) { // it may be the index that has lost them
		cure = cureByReindex + ", and failing that " + cure
	}
	if _, err := link.ReadSettings(v.repo.Disk); err == nil {
		cure = cureByRepair + ", which asks the backup, and failing that " + cure
	}
	if _, isWarm := errors.AsType[badWarmCopy](found.Cause); isWarm {
		cure = cureByRepair
	} else {
		v.lostTrees[found.Layout] = true
	}
	v.result.Damage = append(v.result.Damage, Damage{Model: model, File: found.Path, Cause: found.Cause.Error(), Cure: cure})
}

func (v *verifier) checkTree(ctx context.Context, model string, layout object.ID) error {
	listing, err := v.checker.Listing(layout)
	if err != nil {
		return v.note(err, model, "", layout)
	}
	for i, entry := range listing.Entries {
		if !entry.IsFile() {
			continue
		}
		if err := v.note(v.checkFile(ctx, listing, i), model, entry.Path, layout); err != nil {
			return err
		}
	}
	return nil
}

// checkFile reads a file and its warm copy, unless it has done so before.
func (v *verifier) checkFile(ctx context.Context, listing *read.Listing, i int) error {
	entry := listing.Entries[i]
	identity := object.ID(blake3.Sum256(append(object.Span(listing.Cuts[i].Spans).Encode(), entry.ID[:]...)))
	if err, known := v.checked[identity]; known {
		v.advance(entry.Size)
		return err
	}
	err := v.checker.Check(ctx, listing, i, v.advance)
	if errors.Is(err, chunks.ErrEvicted) {
		v.result.Evicted++
		err = nil
	}
	v.checked[identity] = err
	v.result.Files++
	v.result.Bytes += entry.Size
	if err != nil {
		return err
	}
	if err := warm.Check(v.repo, entry); err != nil {
		v.badWarmCopies = append(v.badWarmCopies, listedFile{listing, i})
		return badWarmCopy{err}
	}
	return nil
}

// scrubPacks reads what no file has led to: a fault there uses up parity all the same.
func (v *verifier) scrubPacks(ctx context.Context) error {
	names, err := pack.List(v.repo.Disk)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := v.checkOutline(name); err != nil {
			return err
		}
		// The pack of an add that has just failed may be gone.
		if err := v.scrubber.Scrub(ctx, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// checkOutline reads the headers of an evicted pack. Its objects have been read if a file needs them.
func (v *verifier) checkOutline(name pack.Name) error {
	if isEvicted, err := pack.IsEvicted(v.repo.Disk, name); !isEvicted {
		return err
	}
	contents, err := pack.Read(v.repo.Disk, name)
	if errors.Is(err, pack.ErrBadOutline) || contents.IsEvicted && contents.Stray > 0 {
		v.badOutlines = append(v.badOutlines, name)
		v.result.Damage = append(v.result.Damage, Damage{File: name.OutlinePath(), Cause: "it is damaged", Cure: cureByRepair})
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (v *verifier) noteFaults() {
	found := v.scrubber.Found()
	for _, name := range slices.SortedFunc(maps.Keys(found), func(a, b pack.Name) int { return bytes.Compare(a[:], b[:]) }) {
		health := found[name]
		if health.Unprotected > 0 {
			v.result.Unprotected++
		}
		if health.Corrected > 0 {
			cause := "parity makes up for " + english.Plural(health.Corrected, "bad sector", "")
			v.result.Damage = append(v.result.Damage, Damage{File: name.Path(), Cause: cause, Cure: cureByRepair, Correctable: true})
		}
	}
}

// uncacheJournalAndIndex makes the next reads of the journal and the index come from the device.
// It leaves to those reads whatever is wrong with the files.
func uncacheJournalAndIndex(r *repo.Repo) {
	records, _ := r.Disk.List(journal.Dir)
	names := []string{tables.File}
	for _, record := range records {
		names = append(names, journal.Dir+"/"+record.Name())
	}
	for _, name := range names {
		if file, err := os.Open(r.Disk.Path(name)); err == nil {
			disk.Uncache(file)
			_ = file.Close() // nothing was written
		}
	}
}

func (v *verifier) checkJournal() error {
	lost, err := v.repo.LostRecords()
	for _, path := range lost {
		v.result.Damage = append(v.result.Damage, Damage{File: path, Cause: "it is damaged or missing", Cure: cureByReindex})
	}
	return err
}

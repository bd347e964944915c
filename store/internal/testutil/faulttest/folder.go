package faulttest

import (
	"context"
	"maps"
	"slices"
	"syscall"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/tensor"
	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/userfiles/walk"
)

// FolderID is that of the one folder of a World, whose path is /folder.
const FolderID = "f"

func reclaim(ctx context.Context, r *repo.Repo, words []string) error {
	var options gc.ReclaimOptions
	if slices.Contains(words, "waiting") {
		options.Room = 1 << 30
	}
	_, err := gc.Reclaim(ctx, r, options)
	return err
}

// expire drops the old versions, and frees nothing.
func expire(r *repo.Repo) error {
	return r.Commit(func(record *journal.Record) error {
		old, err := history.OldVersions(r.Indexed)
		for _, version := range old {
			record.Removed = append(record.Removed, version.Removal())
		}
		return err
	})
}

// commitFolder commits a version that has the weights of just these trees, each under its label.
func (w World) commitFolder(r *repo.Repo, labels []string) error {
	b, err := batch.Begin(r)
	if err != nil {
		return err
	}
	defer b.Close()
	files := map[string]history.Content{}
	for label := range Trees {
		files[label] = history.Content{}
	}
	for _, label := range labels {
		files[label] = w.PutFile(b, Trees[label]["model.safetensors"])
	}
	return CommitVersion(b, r, files)
}

// PutFile stores a safetensors file as a folder would absorb it.
func (w World) PutFile(b *batch.Batch, data []byte) history.Content {
	w.T.Helper()
	files, err := walk.Dir(Files{stub.Content: data}.Write(w.T, w.T.TempDir()), walk.Options{Store: w.Dir})
	NoError(w.T, err)
	report, err := format.Examine(files, tensor.Formats)
	NoError(w.T, err)
	version, err := add.Store(w.T.Context(), b, add.Input{Entries: files.Entries, Files: files, Parts: report.Parts})
	NoError(w.T, err)
	return history.Content{ID: object.KeyOf(object.KindChunk, data).ID, Size: int64(len(data)), Tree: version.Layout}
}

// FolderFiles reads every file of the folder's current version, and returns their paths. Other bytes than were stored fail the test.
func (w World) FolderFiles(r *repo.Repo) (paths []string, err error) {
	w.T.Helper()
	current, err := history.Current(r.Latest, FolderID)
	if err != nil {
		return nil, err
	}
	tree, err := history.NewPages().Open(r.FetchingReader().Load, current)
	if err != nil {
		return nil, err
	}
	for e, err := range tree.Entries(history.Top) {
		if err != nil {
			return nil, err
		}
		cut, err := e.Cut(tree.Load)
		if err != nil {
			return nil, err
		}
		data, err := history.Bytes(tree.Load, cut.Spans)
		if err != nil {
			return nil, err
		}
		if object.KeyOf(object.KindChunk, data).ID != e.ID {
			w.T.Fatalf("%s reads as bytes that were never stored", e.Path)
		}
		paths = append(paths, e.Path)
	}
	return paths, nil
}

// CommitVersion commits a version in which each path of files has that content, or is gone if that is zero.
func CommitVersion(b *batch.Batch, r *repo.Repo, files map[string]history.Content) error {
	current, err := history.Current(r.Latest, FolderID)
	if err != nil {
		return err
	}
	draft, err := history.NewPages().Draft(b, current)
	if err != nil {
		return err
	}
	var changes []history.Change
	for _, path := range slices.SortedFunc(maps.Keys(files), history.ComparePaths) {
		entry := &history.Entry{Path: path, Mode: syscall.S_IFREG | 0o644, Content: files[path]}
		if entry.HasContent() {
			changes = append(changes, history.Change{After: entry})
		} else {
			changes = append(changes, history.Change{Before: entry})
		}
	}
	if err := draft.Apply(changes); err != nil {
		return err
	}
	version, err := draft.Finish(FolderID, "/folder")
	if err != nil {
		return err
	}
	return b.Commit(func(record *journal.Record) error {
		record.Items = []journal.Item{version.Item()}
		return nil
	})
}

// Package transfer copies between a store and a remote: push, pull, and reading
// a remote's models on demand. All three go by the remote index.
package transfer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tensorfs/store/internal/folder/holdings"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/remote/admin"
	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/progress"
)

// link is a store and its index of a remote.
type link struct {
	*state.Index
	local *repo.Repo
}

func openLink(local *repo.Repo, remote state.Remote) (link, error) {
	l, err := state.Open(local, remote)
	return link{l, local}, err
}

// Options adjusts Push and Pull.
type Options struct {
	// Names chooses what moves: a model's NAME, the models under PREFIX/, the catalogues
	// whose kinds start with KIND for @KIND, and adopted folders for @folder, @folder/PATH
	// or @folder:ID. By default everything does but adopted folders. A model in one moves only by its NAME.
	Names []string
	// NoFolders says that a Push without Names is meant to leave out adopted folders. Otherwise that is one of its Problems.
	NoFolders bool
	// AllVersions has a Pull fetch all that a remote has of a folder, and not only its newest version.
	AllVersions bool
	Progress    progress.Func
}

// Transferred is the result of Push or Pull.
type Transferred struct {
	// Versions and Items count what the other side did not have.
	Versions int `json:"versions"`
	Items    int `json:"items"`
	// Bytes is what moved.
	Bytes int64 `json:"bytes"`
	// Folders lists the newest version of each adopted folder that is now on both sides.
	Folders []FolderVersion `json:"folders,omitempty"`
	// Changed lists the names whose current version a Pull has changed.
	Changed []Superseded `json:"changed"`
	// Behind lists the names of which, after a Push, the remote has a newer version.
	Behind []Superseded `json:"behind"`
	// Removed lists what a Push has left out because it was removed from the remote: NAME@ID, or @KIND for any items.
	Removed []string `json:"removed,omitempty"`
	// Problems say what is damaged or could not move. The rest did.
	Problems []string `json:"problems"`
}

// FolderVersion is a version of an adopted folder.
type FolderVersion struct {
	ID object.ID `json:"id"`
	// Folder is the ID of the folder, and Path where that then was.
	Folder string `json:"folder_id"`
	Path   string `json:"folder"`
	Files  int    `json:"files"`
	Size   int64  `json:"bytes"`
}

func (t *Transferred) addFolder(v holdings.Version) {
	t.Folders = append(t.Folders, FolderVersion{v.ID, v.Folder, v.Path, v.Files, v.Size})
}

// Superseded gives two snapshots of a name. From is nil for a new name.
type Superseded struct {
	Name string     `json:"name"`
	From *object.ID `json:"from"`
	To   object.ID  `json:"to"`
}

// newTransferred has lists that are [] and not null in JSON.
func newTransferred() Transferred {
	return Transferred{Changed: []Superseded{}, Behind: []Superseded{}, Problems: []string{}}
}

// selection is what a transfer covers.
type selection struct {
	models []tables.History // in the order in which `rm --keep-last` counts them
	items  []tables.Item    // in the order in which they were first set
	// folders have their own items. Their files were never meant for others, so they move only by name.
	folders []*holdings.Folder
	// leftOut is set if "@" has passed over any.
	leftOut bool
}

// orEverything returns what Options means by names.
func orEverything(names []string) []string {
	if len(names) == 0 {
		return []string{"", "@"}
	}
	return names
}

// choose finds names, as Options has them, in the index of the place called where.
func choose(index tables.Reader, names []string, where string) (chosen selection, err error) {
	for _, name := range names {
		if holdings.IsRef(name) {
			err = chosen.addFolders(index, name, where)
		} else if kinds, isCatalogue := strings.CutPrefix(name, "@"); isCatalogue {
			err = chosen.addItems(index, kinds)
		} else {
			err = chosen.addModels(index, name, where)
		}
		if err != nil {
			return selection{}, err
		}
	}
	slices.SortFunc(chosen.models, func(a, b tables.History) int {
		return cmp.Or(cmp.Compare(a.Record, b.Record), cmp.Compare(a.Name, b.Name))
	})
	chosen.models = slices.CompactFunc(chosen.models, func(a, b tables.History) bool { return a.Name == b.Name })
	slices.SortFunc(chosen.items, func(a, b tables.Item) int { return cmp.Compare(a.Order, b.Order) })
	chosen.items = slices.CompactFunc(chosen.items, func(a, b tables.Item) bool { return a.Order == b.Order })
	return chosen, nil
}

func (s *selection) addItems(index tables.Reader, kinds string) error {
	for item, err := range index.ItemsOfKinds(kinds) {
		if err != nil {
			return err
		}
		if !holdings.IsOfFolder(item) {
			s.items = append(s.items, item)
		} else if kinds == "" && item.Kind == stub.FolderKind {
			s.leftOut = true
		}
	}
	return nil
}

func (s *selection) addFolders(index tables.Reader, ref, where string) error {
	folders, err := holdings.List(index)
	if err != nil {
		return err
	}
	if folders, err = admin.ChooseFolders(folders, ref, where); err != nil {
		return err
	}
	for _, f := range folders {
		if holdings.WithID(s.folders, f.ID) == nil {
			s.folders = append(s.folders, f)
		}
	}
	return nil
}

func (s *selection) addModels(index tables.Reader, name, where string) error {
	isPrefix := name == "" || strings.HasSuffix(name, "/")
	before := len(s.models)
	for h, err := range index.Histories(name) {
		if err != nil {
			return err
		}
		if !isPrefix && h.Name != name {
			break
		}
		s.models = append(s.models, h)
	}
	if len(s.models) == before && name != "" {
		return fmt.Errorf("%q is not a name in %s", name, where)
	}
	return nil
}

// wantedBy returns those of items that index lacks, or has in an older form.
func wantedBy(index tables.Reader, items []tables.Item) (wanted []tables.Item, err error) {
	for _, item := range items {
		held, err := index.Item(item.Kind, item.Key)
		if err != nil {
			return nil, err
		}
		if tables.Supersedes(item, held) {
			wanted = append(wanted, item)
		}
	}
	return wanted, nil
}

// toJournalItems returns items for another store, where they keep their times.
func toJournalItems(items []tables.Item) (converted []journal.Item) {
	for _, item := range items {
		converted = append(converted, journal.Item{Kind: item.Kind, Key: item.Key, Value: item.Value, Layouts: item.Layouts, Time: item.Time.Unix()})
	}
	return converted
}

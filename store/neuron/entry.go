package neuron

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"tensorfs/store"
	"tensorfs/store/internal/format/pyjson"
)

const (
	versionPrefix = "neuronxcc-"
	modulePrefix  = "MODULE_"
	recordsDir    = "0_REGISTRY"
	maxRecord     = 1 << 20
)

// Entry is a directory of compiled files or, if Layout is zero, a record. In this
// package that is a file or link under 0_REGISTRY, and not a record of the journal.
type Entry struct {
	// Path is relative to the compile cache, or for a feature's files to the registry's directory.
	Path string `json:"path"`
	// Model is known only for a record.
	Model  string    `json:"model,omitempty"`
	Files  int       `json:"files"`
	Size   int64     `json:"bytes"`
	Time   time.Time `json:"time"`
	Layout store.ID  `json:"-"`
	// Text is a record's content, and Target the text of one that is a link.
	Text   []byte `json:"-"`
	Target string `json:"target,omitempty"`

	key     string
	times   map[string]int64
	modules []string
}

// entryValue is the value of an item of filesKind or cacheKind.
type entryValue struct {
	// Path is left out where it equals the key.
	Path   string `json:"path,omitempty"`
	Files  int    `json:"files"`
	Size   int64  `json:"bytes"`
	Text   []byte `json:"text,omitempty"`
	Target []byte `json:"target,omitempty"`
	// Times are those that files had in the scratch layer, in nanoseconds.
	Times map[string]int64 `json:"times,omitempty"`
	// Modules are the cache entries that came among a feature's files.
	Modules []string `json:"modules,omitempty"`
}

func (v entryValue) item(kind, key string, layouts ...store.ID) store.Item {
	text, _ := json.Marshal(v) // it cannot fail
	return store.Item{Kind: kind, Key: key, Value: text, Layouts: layouts}
}

func entryOf(item store.Item) (Entry, error) {
	var v entryValue
	if err := json.Unmarshal(item.Value, &v); err != nil {
		return Entry{}, fmt.Errorf("the entry %s is %w (%w)", item.Key, store.ErrDamaged, err)
	}
	entry := Entry{
		Path: cmp.Or(v.Path, item.Key), Files: v.Files, Size: v.Size, Time: item.Time, Text: v.Text, Target: string(v.Target),
		key: item.Key, times: v.Times, modules: v.Modules,
	}
	if len(item.Layouts) > 0 {
		entry.Layout = item.Layouts[0]
	} else {
		entry.Model = recordModel(entry)
	}
	// An item may come from another store, and its path is about to be exported.
	for _, segment := range strings.Split(entry.Path, "/") {
		if segment == "" || segment == "." || segment == ".." {
			return Entry{}, fmt.Errorf("the entry %s is %w (its path is %q)", item.Key, store.ErrDamaged, entry.Path)
		}
	}
	return entry, nil
}

// ModTime returns the time of a path in the entry. The entry itself is ".".
func (e Entry) ModTime(path string) time.Time {
	if nanoseconds, kept := e.times[path]; kept {
		return time.Unix(0, nanoseconds)
	}
	return e.Time
}

// recordModel asks the record, and then its path: 0_REGISTRY/OPTIMUM_VERSION/[MODE/]TYPE/MODEL/HASH.json.
func recordModel(record Entry) string {
	var ids struct {
		Plain  string `json:"model_id"`
		Hidden string `json:"_model_id"`
	}
	_ = pyjson.Unmarshal(record.Text, &ids) // a record is kept whatever it holds
	parts := strings.Split(record.Path, "/")
	parts = parts[min(3, len(parts)-1) : len(parts)-1]
	if len(parts) > 0 && (parts[0] == "inference" || parts[0] == "training") {
		parts = parts[1:]
	}
	return cmp.Or(ids.Plain, ids.Hidden, strings.Join(parts[min(1, len(parts)):], "/"))
}

// moduleOf splits a path of a compile cache into its entry's key and the rest.
func moduleOf(path string) (key, inside string, ok bool) {
	parts := append(strings.SplitN(path, "/", 3), ".")
	if len(parts) < 3 || !strings.HasPrefix(parts[0], versionPrefix) || !strings.HasPrefix(parts[1], modulePrefix) {
		return "", "", false
	}
	return parts[0] + "/" + parts[1], parts[2], true
}

func isRecord(path string) bool {
	parts := strings.SplitN(path, "/", 3)
	return len(parts) == 3 && strings.HasPrefix(parts[0], versionPrefix) && parts[1] == recordsDir
}

func (c *Catalogue) entries(kind, prefix string) ([]Entry, error) {
	items, err := c.items(kind, prefix)
	entries := make([]Entry, len(items))
	for i := 0; i < len(items) && err == nil; i++ {
		entries[i], err = entryOf(items[i])
	}
	return entries, err
}

// Files lists the directories of the features that filter selects.
func (c *Catalogue) Files(filter Filter) ([]Entry, error) {
	trees, err := c.entries(filesKind, filter.prefix(""))
	if err != nil || filter.onlyVersion() {
		return trees, err
	}
	features, err := c.featureItems(filter)
	selected := map[string]bool{}
	for _, feature := range features {
		selected[feature.Key] = true
	}
	return slices.DeleteFunc(trees, func(tree Entry) bool {
		// The files of a private model have no feature, but their path has its hash.
		parts := strings.Split(tree.Path, "/")
		return !selected[tree.key] && (filter.needsFeature() || len(parts) != 4 || !filter.matchesModel(parts[2]))
	}), err
}

// Entries lists the compile cache's entries and records that filter selects. An
// entry has a model only if it came among the files of a feature.
func (c *Catalogue) Entries(filter Filter) ([]Entry, error) {
	entries, err := c.entries(cacheKind, filter.prefix(versionPrefix))
	if err != nil || filter.onlyVersion() {
		return entries, err
	}
	trees, err := c.Files(filter)
	selected := modulesOf(trees)
	return slices.DeleteFunc(entries, func(entry Entry) bool {
		return !selected[entry.key] && (filter.needsFeature() || !filter.matchesModel(entry.Model))
	}), err
}

func modulesOf(trees []Entry) map[string]bool {
	modules := map[string]bool{}
	for _, tree := range trees {
		for _, key := range tree.modules {
			modules[key] = true
		}
	}
	return modules
}

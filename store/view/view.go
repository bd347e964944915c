// Package view shows a store as a read-only file system:
//
//	models/NAME/       what was added under NAME, or has that name in a folder
//	snapshots/ID/      any version
//	tvm/NAME/          the model as TVM shards with their manifest
//	safetensors/NAME/  the model as safetensors
//	hf/                every model in the layout of a Hugging Face cache
//	objects/ID         any file or tensor; looked up, never listed
//	neuron/            the AWS Neuron registry and compile cache
//	workloads/         the operator catalogue
//
// An [FS] is an io/fs.FS whose files are also io.ReaderAt. It follows the
// store: each lookup sees every change committed before it, by any process,
// while an open file keeps its content.
package view

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store"
	"tensorfs/store/neuron"
	"tensorfs/store/view/internal/convert"
)

// FS is the virtual tree of one store. Its methods may be called concurrently.
type FS struct {
	store       *store.Store
	names       *lru.Cache[nameKey, nameState]
	conversions *lru.Cache[conversionKey, *convert.Conversion]
	convertible *lru.Cache[conversionKey, bool]

	workloadCache workloadCache
}

// New returns the virtual tree of s. It shows nothing of adopted folders, as a tree is often served to others.
func New(s *store.Store) *FS { return newFS(s.WithFolders()) }

// WithFolders returns a tree that shows the models of the adopted folders at paths, and
// of no others. Whoever can read the tree gets all their files, whatever the modes of those.
func (f *FS) WithFolders(paths ...string) *FS { return newFS(f.store.WithFolders(paths...)) }

// WithAllFolders returns a tree for the store's owner alone, with the models of all adopted folders.
func (f *FS) WithAllFolders() *FS { return newFS(f.store.WithAllFolders()) }

func newFS(s *store.Store) *FS {
	// These fail only for a size below 1.
	names, _ := lru.New[nameKey, nameState](1024)
	conversions, _ := lru.New[conversionKey, *convert.Conversion](8)
	convertible, _ := lru.New[conversionKey, bool](1 << 15)
	return &FS{store: s, names: names, conversions: conversions, convertible: convertible}
}

// Store returns the store, with the folders that the tree shows.
func (f *FS) Store() *store.Store { return f.store }

// epoch is the time of what has none of its own. Some tools take 0 for "unset".
var epoch = time.Unix(1, 0)

// Root returns the top directory as of now. Nodes found through it describe
// that moment or a later one.
func (f *FS) Root() (*Node, error) {
	revision, err := f.store.Revision()
	if err != nil {
		return nil, err
	}
	at := moment{f, revision}
	return fixedDir(".", epoch, []*Node{
		at.hub("hf"),
		at.namespace("models", "", f.model),
		f.neuronDir("neuron", neuron.Filter{}),
		f.objects("objects"),
		at.namespace(string(Safetensors), "", f.converted(Safetensors)),
		at.snapshots("snapshots"),
		at.namespace(string(TVM), "", f.converted(TVM)),
		at.workloads("workloads"),
	}), nil
}

// moment is the tree at one revision of the store.
type moment struct {
	*FS
	store.Revision
}

func (m moment) changed() time.Time { return time.Unix(max(m.NamesChanged.Unix(), epoch.Unix()), 0) }

// find walks to name. It follows links, the last only if told to.
func (f *FS) find(op, name string, follow bool) (*Node, error) {
	if !fs.ValidPath(name) {
		return nil, &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	root, err := f.Root()
	trail, rest := []*Node{root}, strings.Split(name, "/")
	for links := 0; len(rest) > 0 && err == nil; {
		var node *Node
		step := rest[0]
		if rest = rest[1:]; step == ".." {
			trail = trail[:max(1, len(trail)-1)]
			continue
		} else if step == "." || step == "" {
			continue
		}
		switch node, err = trail[len(trail)-1].Lookup(step); {
		case err != nil || node.target == "" || !follow && len(rest) == 0:
			trail = append(trail, node)
		case strings.HasPrefix(node.target, "/"):
			err = fs.ErrNotExist
		case links == 40:
			err = syscall.ELOOP
		default:
			rest, links = slices.Concat(strings.Split(node.target, "/"), rest), links+1
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = fs.ErrNotExist
	}
	if err != nil {
		return nil, &fs.PathError{Op: op, Path: name, Err: err}
	}
	found := *trail[len(trail)-1]
	found.name = name[strings.LastIndexByte(name, '/')+1:]
	return &found, nil
}

// Package orbax reads Orbax checkpoints: zarr arrays, v2 or v3, whose keys are
// plain files or entries of an OCDBT tree.
//
// An array is cut into chunks that each save compresses and, with OCDBT, packs
// into data files in a new order. So the arrays are tensors of one file at the
// checkpoint's root, and the chunks are regions of the files that hold them.
// "Chunk" here is zarr's term, and "record" OCDBT's.
package orbax

import (
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"tensorfs/store/internal/format"
)

// Format is the Orbax format.
var Format = format.Format{Name: "orbax", Match: match, Parse: parse, Describe: describe, Decode: decode}

// The limits bound the time and memory that one checkpoint can cost.
const (
	// maxChunks is the most chunks of all arrays, and the most entries of a tree.
	maxChunks = 4_000_000
	// maxTreeBytes is the most bytes of a tree's nodes and keys, decompressed,
	// and of all its arrays' descriptions.
	maxTreeBytes = 500_000_000
	// maxKey is the longest key or path in a tree.
	maxKey = 65_535
	// maxDescription is the largest .zarray or zarr.json.
	maxDescription = 1 << 20
	// maxArrayBytes is the largest array, and the largest chunk.
	maxArrayBytes = 1 << 42

	// An array past one of these is stored, but not decoded.
	maxWindow      = 128 << 20
	maxInterleaved = 1 << 16
)

const (
	manifestFile     = "manifest.ocdbt"
	metadataFile     = "_METADATA"
	shardingFile     = "_sharding"
	stepFile         = "_CHECKPOINT_METADATA"
	arrayMetadataDir = "array_metadatas"
	// Each process writes a tree of its own, which the tree at the root then merges.
	processPrefix = "ocdbt.process_"
)

// rootFiles mark a checkpoint's root. The first that is there gets the tensors.
// The oldest checkpoints have only the last.
var rootFiles = []string{manifestFile, metadataFile, shardingFile, "checkpoint"}

// Owns reports whether a path below a checkpoint's root is a part of how Orbax stores arrays.
func Owns(name string) bool {
	first, _, _ := strings.Cut(name, "/")
	_, describesArray := arrayName(name)
	return describesArray || strings.HasPrefix(first, processPrefix) ||
		slices.Contains([]string{"d", arrayMetadataDir, manifestFile, metadataFile, shardingFile}, first)
}

func match(name string, _ []byte) bool {
	return slices.Contains(rootFiles, path.Base(name)) || isSideFile(name)
}

func parse(dir format.Dir, name string, f format.File) ([]format.Part, error) {
	paths, root := listing(dir.Paths()), path.Dir(name)
	if isSideFile(name) {
		return nil, checkSideFile(paths, name, f)
	}
	if paths.rootFile(root) != name {
		return nil, nil
	}
	c := &checkpoint{files: newFiles(dir), rootFile: name, regions: map[string][]format.Region{}}
	defer c.files.close()
	if path.Base(name) != manifestFile {
		return c.parsePlain(paths)
	}
	merged := strings.HasPrefix(path.Base(root), processPrefix) && paths.rootFile(path.Dir(root)) != ""
	parts, err := c.parseTree(merged)
	if errors.Is(err, errNewer) {
		return nil, nil
	}
	return parts, err
}

// parseTree reads an OCDBT checkpoint. A tree that was merged into another is only checked.
func (c *checkpoint) parseTree(merged bool) ([]format.Part, error) {
	reader, err := openTree(c.files, c.rootFile)
	if err != nil {
		return nil, err
	}
	tree, err := reader.read()
	if err != nil {
		return nil, err
	}
	var names []string
	var described int64 // many keys can share one large value
	for _, key := range slices.Sorted(maps.Keys(tree)) {
		if err := c.files.check(tree[key], c.rootFile); err != nil {
			return nil, err
		}
		if name, ok := arrayName(key); ok {
			names, described = append(names, name), described+min(tree[key].size, maxDescription)
		}
	}
	if described > maxTreeBytes {
		return nil, format.PastLimit(c.rootFile, "bytes of zarr metadata", uint64(described), maxTreeBytes)
	}
	if err := reader.checkHistory(); err != nil || merged {
		return nil, err
	}
	// Keys that no array claims stay in the tree. Their values can still be cut.
	c.find = func(key string) (value, bool, error) {
		defer delete(tree, key)
		return tree.find(key)
	}
	tensors, err := c.readArrays(names)
	if err != nil {
		return nil, err
	}
	for _, v := range tree {
		if err := c.cutUnknown(v); err != nil {
			return nil, err
		}
	}
	return c.parts(tensors), nil
}

func (c *checkpoint) parsePlain(paths listing) ([]format.Part, error) {
	root := path.Dir(c.rootFile)
	if merged := paths.withPrefix(path.Join(root, processPrefix)); len(merged) > 0 {
		return nil, format.Damaged(path.Join(root, manifestFile), "is missing (%s needs it)", merged[0])
	}
	c.find, c.plain = c.files.under(root), true
	tensors, err := c.readArrays(paths.arraysOf(root))
	if err != nil || len(tensors) == 0 {
		return nil, err
	}
	return c.parts(tensors), nil
}

// A listing is the sorted paths of a model.
type listing []string

func (l listing) withPrefix(prefix string) listing {
	start, _ := slices.BinarySearch(l, prefix)
	end := start
	for end < len(l) && strings.HasPrefix(l[end], prefix) {
		end++
	}
	return l[start:end]
}

// rootFile returns the file that marks dir as a checkpoint's root, if any.
func (l listing) rootFile(dir string) string {
	for _, base := range rootFiles {
		if i, ok := slices.BinarySearch(l, path.Join(dir, base)); ok {
			return l[i]
		}
	}
	return ""
}

// arraysOf names the plain arrays below root, less those of checkpoints further down.
func (l listing) arraysOf(root string) []string {
	prefix := root + "/"
	if root == "." {
		prefix = ""
	}
	var names []string
	for _, file := range l.withPrefix(prefix) {
		name, ok := arrayName(file[len(prefix):])
		for dir := path.Dir(file); ok && dir != root; dir = path.Dir(dir) {
			ok = l.rootFile(dir) == ""
		}
		if ok {
			names = append(names, name)
		}
	}
	return names
}

package orbax

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/pyjson"
)

// metadata is what _METADATA says of the saved tree of values.
type metadata struct {
	Leaves map[string]struct {
		Keys  []struct{ Key string } `json:"key_metadata"`
		Value struct {
			Type    string `json:"value_type"`
			Skipped bool   `json:"skip_deserialize"`
		} `json:"value_metadata"`
	} `json:"tree_metadata"`
	OCDBT bool `json:"use_ocdbt"`
	Zarr3 bool `json:"use_zarr3"`
	Dense bool `json:"store_array_data_equal_to_fill_value"`
}

func (m *metadata) arrays() []string {
	var names []string
	for _, leaf := range m.Leaves {
		if leaf.Value.Skipped || !slices.Contains([]string{"jax.Array", "np.ndarray", "scalar"}, leaf.Value.Type) {
			continue
		}
		keys := make([]string, len(leaf.Keys))
		for i, key := range leaf.Keys {
			keys[i] = key.Key
		}
		names = append(names, strings.Join(keys, "."))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// readMetadata checks _METADATA against the sorted names of the arrays found.
// Without a tree, nothing else would show that an array's files are gone.
func (c *checkpoint) readMetadata(found []string) error {
	path := c.beside(metadataFile)
	if ours, err := c.ownsMetadata(len(found) > 0); !ours {
		return err
	}
	text, err := c.text(metadataFile)
	if text == nil || err != nil {
		return err
	}
	if !pyjson.Valid(text) {
		return badJSON(path)
	}
	var meta metadata
	if pyjson.Unmarshal(text, &meta) != nil {
		return nil
	}
	c.dense = meta.Dense
	// Compare the counts first, so that arrays that are only named otherwise are not reported as missing.
	listed := meta.arrays()
	if !c.plain || len(listed) <= len(found) {
		return nil
	}
	if meta.OCDBT {
		return format.Missing(c.beside(manifestFile), path)
	}
	name := listed[slices.IndexFunc(listed, func(name string) bool {
		_, ok := slices.BinarySearch(found, name)
		return !ok
	})]
	key := name + zarr2Key
	if meta.Zarr3 {
		key = name + zarr3Key
	}
	missing, err := format.Sibling(path, key)
	if err != nil {
		return err
	}
	return format.Missing(missing, path)
}

// ownsMetadata tells Orbax's _METADATA from another program's file of that name.
func (c *checkpoint) ownsMetadata(hasArrays bool) (bool, error) {
	if hasArrays || !c.plain {
		return hasArrays, nil
	}
	f, err := c.files.file(c.rootFile)
	if err != nil {
		return false, err
	}
	head, err := format.ReadHead(f, format.HeadSize)
	return err == nil && bytes.Contains(head, []byte(`"tree_metadata"`)), err
}

// isSideFile reports whether name may be JSON that a checkpoint keeps beside its arrays.
func isSideFile(name string) bool {
	base := path.Base(name)
	return base == stepFile || base == "_strings.json" ||
		path.Base(path.Dir(name)) == arrayMetadataDir && strings.HasPrefix(base, "process_")
}

func checkSideFile(paths listing, name string, f format.File) error {
	root := path.Dir(name)
	if path.Base(root) == arrayMetadataDir {
		root = path.Dir(root)
	}
	if f.Size() > format.MaxHeader || path.Base(name) != stepFile && paths.rootFile(root) == "" {
		return nil
	}
	text, err := format.ReadText(name, f)
	if err == nil && !pyjson.Valid(text) {
		return badJSON(name)
	}
	return err
}

func badJSON(path string) error {
	return format.Damaged(path, "is truncated or malformed (not valid JSON)")
}

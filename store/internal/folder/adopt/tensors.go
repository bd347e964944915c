//go:build linux

package adopt

import (
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/onnx"
	"tensorfs/store/internal/format/tensor"
	"tensorfs/store/internal/format/tensorflow"
	"tensorfs/store/internal/format/tvm"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/object"
)

// finder finds the tensors of a folder's files, by their content or by a manifest near them.
type finder struct {
	dir    *backing.Dir
	reader *read.Reader
	// noManifests has it go by a file's content alone.
	noManifests bool

	// What it has found serves all later files, so a finder is for one pass over the folder.
	// examined is by directory or TensorFlow checkpoint, and links by repository: see linksIn.
	examined map[string]examination
	links    map[string]map[string][]string
	// remembered counts the entries of both, with their tensors.
	remembered int
}

// examination has the parts that manifests describe, as of a directory's mtime.
type examination struct {
	mtime stub.Time
	parts map[string]format.Part
}

func (f *Folder) newFinder() *finder { return &finder{dir: f.dir, reader: f.reader} }

// makeRoom is called before the finder remembers so many more entries.
func (f *finder) makeRoom(entries int) {
	const mostRemembered = 1 << 16
	if f.examined == nil || f.remembered > mostRemembered {
		f.examined, f.links, f.remembered = map[string]examination{}, map[string]map[string][]string{}, 0
	}
	f.remembered += entries
}

// part is empty for a file that is damaged or unknown, which is plain bytes.
func (f *finder) part(name string, file format.File) format.Part {
	base := path.Base(name)
	if part, found := partsOf(oneFile{base, file, file.Size()})[base]; found || f.noManifests {
		return part
	}
	for _, known := range f.namesOf(name) {
		if part, found := f.partsAround(known)[known]; found {
			return part
		}
	}
	return format.Part{}
}

func (f *finder) partsAround(name string) map[string]format.Part {
	scope, isCheckpoint := tensorflow.Stem(name)
	if !isCheckpoint {
		scope = path.Dir(name) + "/"
	}
	// A manifest that arrives meanwhile changes the mtime, and absorbing does not.
	dir, _ := f.dir.LookAt(path.Dir(name)) // one that is gone has no parts
	if known, found := f.examined[scope]; found && known.mtime == dir.Mtime {
		return known.parts
	}
	var parts map[string]format.Part
	if model := f.modelAround(name); model != nil {
		parts = model.parts()
	}
	entries := 1 + len(parts)
	for _, part := range parts {
		entries += len(part.Tensors) + len(part.Regions)
	}
	f.makeRoom(entries)
	f.examined[scope] = examination{dir.Mtime, parts}
	return parts
}

// partAt takes the path of a plain file or of a stub.
func (f *finder) partAt(name string) (format.Part, error) {
	file, err := (&model{f.dir, f.reader, []string{name}}).Open(name)
	if err != nil {
		return format.Part{}, err
	}
	defer file.Close()
	return f.part(name, file), nil
}

func (f *finder) holdsTensors(name string) (bool, error) {
	part, err := f.partAt(name)
	return len(part.Tensors)+len(part.Regions) > 0, err
}

func (f *finder) input(name string, file io.ReaderAt, size int64) add.Input {
	content := oneFile{stub.Content, file, size}
	part := f.part(name, content)
	part.Path, part.MD5 = stub.Content, ""
	return add.Input{
		Entries: object.Snapshot{{Path: stub.Content, Type: object.File, Size: size}},
		Files:   content,
		Parts:   map[string]format.Part{stub.Content: part},
	}
}

func partsOf(files format.Dir) map[string]format.Part {
	report, err := format.Examine(files, tensor.Formats)
	if err != nil {
		return nil // if the file itself cannot be read, storing it says so
	}
	return report.Parts
}

// oneFile is a format.Dir, and its format.File.
type oneFile struct {
	name string
	file io.ReaderAt
	size int64
}

func (o oneFile) Paths() []string { return []string{o.name} }
func (o oneFile) Size() int64     { return o.size }
func (o oneFile) Close() error    { return nil }

func (o oneFile) Open(name string) (format.File, error) {
	if name != o.name {
		return nil, fs.ErrNotExist
	}
	return o, nil
}

func (o oneFile) ReadAt(p []byte, offset int64) (int, error) {
	return io.NewSectionReader(o.file, 0, o.size).ReadAt(p, offset)
}

// model is a format.Dir of some files of a folder, absorbed or not.
type model struct {
	dir    *backing.Dir
	reader *read.Reader
	paths  []string
}

// modelAround returns nil unless a manifest may describe the file at name.
func (f *finder) modelAround(name string) *model {
	const orbaxManifest, orbaxDepth = "manifest.ocdbt", 3
	m := &model{dir: f.dir, reader: f.reader}
	if stem, isCheckpoint := tensorflow.Stem(name); isCheckpoint {
		// A run keeps many of them in one directory.
		if !m.list(path.Dir(name), false, stem+".") {
			return nil
		}
		return m
	}
	var top string
	for above, depth := name, 0; above != "." && depth < orbaxDepth; depth++ {
		above = path.Dir(above)
		if ref, err := f.dir.Resolve(path.Join(above, orbaxManifest)); err == nil {
			ref.Close()
			top = above
		}
	}
	if top != "" && m.list(top, true, "") {
		return m
	}
	isManifest := func(file string) bool {
		base := path.Base(file)
		return slices.Contains(tvm.ManifestNames, base) || base == ".metadata" || path.Ext(base) == onnx.Extension
	}
	if top == "" && m.list(path.Dir(name), false, "") && slices.ContainsFunc(m.paths, isManifest) {
		return m
	}
	return nil
}

// list adds the files whose paths start with prefix. It gives up on a directory that is too large to examine.
func (m *model) list(top string, deep bool, prefix string) bool {
	const mostFiles = 2048
	err := m.dir.Walk(top, func(e backing.Entry, _ error) error {
		if _, isFile := follow(m.dir, e); isFile && strings.HasPrefix(e.Path, prefix) {
			m.paths = append(m.paths, e.Path)
		}
		if len(m.paths) > mostFiles {
			return fs.SkipAll
		} else if e.IsDir() && !deep {
			return fs.SkipDir
		}
		return nil
	})
	slices.Sort(m.paths)
	return err == nil
}

// parts also has the shards of a manifest that lacks others, as it does while they are downloaded.
func (m *model) parts() map[string]format.Part {
	parts := partsOf(m)
	for _, name := range m.paths {
		if _, isWhole := parts[name]; isWhole || parts == nil || !tvm.Format.Match(name, nil) {
			continue
		}
		manifest, err := m.Open(name)
		if err != nil {
			continue
		}
		shards, _ := tvm.Format.Describe(name, manifest) // a damaged one describes nothing
		manifest.Close()
		for _, shard := range shards {
			shard.Format = tvm.Format.Name
			parts[shard.Path] = shard
		}
	}
	return parts
}

func (m *model) Paths() []string { return m.paths }

func (m *model) Open(name string) (format.File, error) {
	if _, listed := slices.BinarySearch(m.paths, name); !listed {
		return nil, fs.ErrNotExist
	}
	e, err := m.dir.LookAt(name)
	if err != nil {
		return nil, err
	}
	e, isFile := follow(m.dir, e)
	if !isFile {
		return nil, fs.ErrNotExist
	}
	ref, err := m.dir.Resolve(e.Path)
	if err != nil {
		return nil, err
	}
	defer ref.Close()
	if e, err = m.dir.Look(ref, ""); err != nil { // it may have been absorbed meanwhile
		return nil, err
	}
	if s, isStub := e.Stub(); isStub {
		tree, err := m.reader.Tree(s.Layout)
		if err != nil {
			return nil, err
		}
		return tree.Dir().Open(stub.Content)
	}
	file, err := ref.OpenUnnoticed()
	if err != nil {
		return nil, err
	}
	return ownFile{file, e.Size}, nil
}

// ownFile is a format.File that has a descriptor of its own.
type ownFile struct {
	*os.File
	size int64
}

func (o ownFile) Size() int64 { return o.size }

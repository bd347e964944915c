// Package archive finds the tensors of the files that lie uncompressed in a tar
// or zip archive, such as a .keras or .nemo file.
package archive

import (
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/zipdir"
)

// Name is the name of the format that Of returns.
const Name = "archive"

// Of returns the format of archives whose members are of the inner formats.
func Of(inner []format.Format) format.Format {
	return format.Format{
		Name:     Name,
		Optional: true,
		Match:    func(_ string, head []byte) bool { return zipdir.Match(head) || mayBeTar(head) },
		Parse: func(_ format.Dir, path string, f format.File) ([]format.Part, error) {
			return parse(path, f, inner)
		},
	}
}

func parse(path string, f format.File, inner []format.Format) ([]format.Part, error) {
	head, err := format.ReadHead(f, format.HeadSize)
	if err != nil {
		return nil, err
	}
	dir := &contents{file: f}
	if zipdir.Match(head) {
		dir.members, err = zipMembers(path, f)
	} else {
		dir.members, err = tarMembers(path, f)
	}
	if err != nil {
		return nil, err
	}
	dir.paths = slices.Sorted(maps.Keys(dir.members))
	// A damaged member is no damage of the archive, and is stored as plain bytes.
	report, err := format.Examine(dir, inner)
	if err != nil {
		return nil, err
	}
	whole := format.Part{Path: path}
	for _, name := range dir.paths {
		addMember(&whole, report.Parts[name], dir.members[name].offset)
	}
	if len(whole.Tensors)+len(whole.Regions) == 0 {
		return nil, nil
	}
	return []format.Part{whole}, nil
}

// addMember adds what is known of a member that starts at offset.
func addMember(whole *format.Part, member format.Part, offset int64) {
	for _, t := range member.Tensors {
		t.Name = member.Path + ":" + t.Name
		if t.InFile() {
			t.Offset += offset
		} else if t.Encoding == format.Compressed {
			t.Offset, t.Encoding, t.Note = 0, format.Absent, "is compressed inside an archive"
		}
		whole.Tensors = append(whole.Tensors, t)
	}
	for _, region := range member.Regions {
		region.Offset += offset
		whole.Regions = append(whole.Regions, region)
	}
}

func zipMembers(file string, f format.File) (map[string]extent, error) {
	all, err := zipdir.Members(f, 0, f.Size())
	// Under another name it may be the first volume of a split archive.
	if ext := path.Ext(file); errors.Is(err, zipdir.ErrBroken) && (ext == ".keras" || ext == ".zip") {
		damage := zipdir.Broken(file)
		damage.Mild = true // it may be no part of the model
		return nil, damage
	}
	if errors.Is(err, zipdir.ErrBroken) || errors.Is(err, zipdir.ErrTooLarge) {
		return nil, nil
	}
	members := map[string]extent{}
	for _, member := range all {
		if name, ok := cleanName(member.Name); ok && member.Stored() {
			members[name] = extent{member.Offset, member.Size}
		}
	}
	return members, err
}

// extent is where a member lies.
type extent struct{ offset, size int64 }

// contents is an archive as a format.Dir.
type contents struct {
	file    format.File
	paths   []string
	members map[string]extent
}

func (c *contents) Paths() []string { return c.paths }

func (c *contents) Open(path string) (format.File, error) {
	at, found := c.members[path]
	if !found {
		return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	return format.Section(c.file, at.offset, at.size), nil
}

// Package formattest runs formats over files held in memory.
package formattest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"tensorfs/store/internal/format"
)

// Dir is a format.Dir of contents by path.
type Dir map[string][]byte

// Load reads a directory on disk.
func Load(t testing.TB, root string) Dir {
	t.Helper()
	dir, files := Dir{}, os.DirFS(root)
	err := fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			dir[path], err = fs.ReadFile(files, path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// Paths implements format.Dir.
func (d Dir) Paths() []string { return slices.Sorted(maps.Keys(d)) }

// Open implements format.Dir.
func (d Dir) Open(path string) (format.File, error) {
	data, ok := d[path]
	if !ok {
		return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	return file{bytes.NewReader(data)}, nil
}

type file struct{ *bytes.Reader }

func (file) Close() error { return nil }

// Examine runs formats over dir and checks what must hold for any input:
// memory cannot fail to be read, and every range lies within its file.
func Examine(t testing.TB, dir Dir, formats ...format.Format) *format.Report {
	t.Helper()
	report, err := format.Examine(dir, formats)
	if err != nil {
		t.Fatalf("malformed input must be damage or not understood, got: %v", err)
	}
	for path, part := range report.Parts {
		data, ok := dir[path]
		if !ok {
			t.Fatalf("part %q is no file of the model", path)
		}
		regions := slices.Clone(part.Regions)
		for _, tensor := range part.Tensors {
			if tensor.InFile() {
				regions = append(regions, format.Region{Offset: tensor.Offset, Size: tensor.Size})
			}
		}
		for _, region := range regions {
			if region.Offset < 0 || region.Size < 0 || region.Size > int64(len(data))-region.Offset {
				t.Fatalf("%s has %d bytes, but holds %+v", path, len(data), region)
			}
		}
	}
	return report
}

// Describe examines dir, and has a line for each damage, and for each tensor with its bytes.
func Describe(t testing.TB, dir Dir, formats ...format.Format) string {
	t.Helper()
	report := Examine(t, dir, formats...)
	var lines []string
	for _, damage := range report.Damage {
		lines = append(lines, damage.Error())
	}
	for _, path := range slices.Sorted(maps.Keys(report.Parts)) {
		for _, tensor := range report.Parts[path].Tensors {
			line := fmt.Sprintf("%s %s%v", tensor.Name, tensor.DType, tensor.Shape)
			if tensor.InFile() {
				line += " " + string(dir[path][tensor.Offset:][:tensor.Size])
			}
			if tensor.Encoding != format.Plain {
				line += " " + tensor.Note
			}
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n")
}

// Uint32s spells numbers in four bytes each, little-endian.
func Uint32s(numbers ...int) string {
	var data []byte
	for _, n := range numbers {
		data = binary.LittleEndian.AppendUint32(data, uint32(n))
	}
	return string(data)
}

// Message spells a protobuf field that holds text or other fields.
func Message(number protowire.Number, fields ...string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), strings.Join(fields, "")))
}

// Varint spells a protobuf field that holds an integer.
func Varint(number protowire.Number, value int64) string {
	return string(protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), uint64(value)))
}

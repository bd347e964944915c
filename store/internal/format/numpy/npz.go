package numpy

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/zipdir"
)

// parseNPZ takes a zip archive for an npz only if every member is an npy file.
func parseNPZ(file string, f format.File) ([]format.Part, error) {
	first, err := zipdir.First(f)
	if err != nil || !mayBeArray(first) {
		return nil, err
	}
	members, err := zipdir.Members(f, 0, f.Size())
	if errors.Is(err, zipdir.ErrBroken) {
		if err = readMagic(first.Open(f)); err == nil {
			return nil, zipdir.Broken(file)
		}
	}
	if err != nil || slices.ContainsFunc(members, func(m zipdir.Member) bool { return !mayBeArray(m) }) {
		return nil, unlessForeign(err)
	}
	part := format.Part{Path: file}
	for _, member := range members {
		tensor, err := readMember(file, member, member.Open(f))
		if err != nil {
			return nil, unlessForeign(err)
		}
		part.Tensors = append(part.Tensors, tensor)
		if !member.Stored() {
			part.Regions = append(part.Regions, format.Region{Offset: member.Offset, Size: member.Size, DType: format.Packed})
		}
	}
	return []format.Part{part}, nil
}

// surplusInNPZ also looks for a member that goes on after its array.
func surplusInNPZ(f format.File) (bool, error) {
	if sole, err := zipdir.IsSole(f, f.Size()); !sole {
		return true, err
	}
	members, err := zipdir.Members(f, 0, f.Size())
	if err != nil {
		return false, err
	}
	for _, member := range members {
		tensor, err := readArray(member.Name, member.Open(f), 0, member.Length)
		if errors.Is(err, errBeyond) {
			continue // it is listed as absent
		} else if err != nil || tensor.Offset+tensor.Size < member.Length {
			return true, err
		}
	}
	return false, nil
}

func mayBeArray(member zipdir.Member) bool {
	return strings.HasSuffix(member.Name, extension) && member.Readable()
}

// unlessForeign drops the errors that mean a file is to be left whole.
func unlessForeign(err error) error {
	if errors.Is(err, errNotNPY) || errors.Is(err, zipdir.ErrTooLarge) {
		return nil
	}
	return err
}

// readMember describes member, and leaves its content at the values.
func readMember(file string, member zipdir.Member, content io.Reader) (format.Tensor, error) {
	tensor, err := readArray(file, content, 0, member.Length)
	if damage, ok := errors.AsType[*format.Damage](err); ok {
		return tensor, format.Damaged(file, "has a member, %q, that %s", member.Name, damage.Cause)
	}
	switch {
	case errors.Is(err, errBeyond):
		tensor = format.Tensor{DType: "unknown", Encoding: format.Absent, Note: "has an npy header of an unknown kind"}
	case err != nil:
		return tensor, err
	case member.Stored():
		tensor.Offset += member.Offset
	case tensor.Encoding == format.Plain:
		tensor.Offset, tensor.Encoding = 0, format.Compressed
	default:
		tensor.Offset, tensor.Encoding = 0, format.Absent
	}
	tensor.Name = strings.TrimSuffix(member.Name, extension)
	return tensor, nil
}

func decode(w io.Writer, dir format.Dir, file string, tensor format.Tensor) error {
	f, err := dir.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	members, err := zipdir.Members(f, 0, f.Size())
	if err != nil {
		return fmt.Errorf("read %s: %w", file, err)
	}
	// Of two members with one name, NumPy loads the later.
	for _, member := range slices.Backward(members) {
		if member.Name == tensor.Name+extension && member.Readable() {
			return inflate(w, file, f, member, tensor.Size)
		}
	}
	return fmt.Errorf("%s has no array %q", file, tensor.Name)
}

func inflate(w io.Writer, file string, f format.File, member zipdir.Member, size int64) error {
	sum := crc32.NewIEEE()
	content := io.TeeReader(io.LimitReader(member.Open(f), member.Length), sum)
	_, err := readMember(file, member, content)
	if err == nil {
		_, err = io.CopyN(w, content, size)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, content)
	}
	if zipdir.Malformed(err) || err == nil && sum.Sum32() != member.CRC32 {
		return format.Damaged(file, "has a member, %q, that is corrupt", member.Name)
	}
	return err
}

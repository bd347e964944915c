package torch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/torch/pickle"
	"tensorfs/store/internal/format/zipdir"
)

// section is the range of one zip archive in a file.
type section struct{ start, end int64 }

func parseZip(file string, f format.File) ([]format.Part, error) {
	first, err := zipdir.First(f)
	if err != nil || !strings.Contains(first.Name, "/") {
		return nil, err
	}
	signed := isSigned(first)
	sections := []section{{0, f.Size()}}
	if signed {
		if err := checkEnd(file, f); err != nil {
			return nil, err
		}
		if sections, err = splitArchives(f); err != nil {
			return nil, err
		}
	}
	part := format.Part{Path: file}
	for i, section := range sections {
		prefix := ""
		if len(sections) > 1 {
			prefix = "item" + strconv.Itoa(i)
		}
		members, err := zipdir.Members(f, section.start, section.end-section.start)
		if err == nil {
			err = addArchive(&part, f, members, prefix, signed)
		}
		switch {
		case errors.Is(err, zipdir.ErrBroken) && signed:
			return nil, zipdir.Broken(file)
		case errors.Is(err, zipdir.ErrBroken), errors.Is(err, zipdir.ErrTooLarge):
			return nil, nil
		case err != nil:
			return nil, err
		}
	}
	if len(part.Tensors) == 0 {
		return nil, nil
	}
	if len(sections) > 1 {
		markIrregular(part.Tensors, "has no name, as no readable .metadata lists it")
	}
	return []format.Part{part}, nil
}

// isSigned looks for the extra field with which PyTorch aligns members, and which other zip writers drop.
func isSigned(first zipdir.Member) bool { return bytes.HasPrefix(first.Extra, []byte("FB")) }

// surplusInZip looks at the first section of parseZip, as each of the others has stated its own length.
func surplusInZip(f format.File) (bool, error) {
	sections := []section{{0, f.Size()}}
	first, err := zipdir.First(f)
	if err == nil && isSigned(first) {
		sections, err = splitArchives(f)
	}
	if err != nil {
		return false, err
	}
	sole, err := zipdir.IsSole(f, sections[0].end)
	return !sole, err
}

func markIrregular(tensors []format.Tensor, note string) {
	for i := range tensors {
		if tensors[i].Encoding == format.Plain {
			tensors[i].Encoding, tensors[i].Note = format.Irregular, note
		}
	}
}

// checkEnd notices a cut .distcp file, in which a zip reader would settle for
// the end record of an archive before the cut.
func checkEnd(file string, f format.File) error {
	const searched, recordSize = 65 << 10, 22
	size := min(f.Size(), searched)
	tail, err := format.ReadAt(f, f.Size()-size, size)
	record := bytes.LastIndex(tail[:max(len(tail)-recordSize+4, 0)], []byte("PK\x05\x06"))
	if err == nil && record >= 0 && zipdir.Match(tail[record+recordSize:]) {
		return zipdir.Broken(file)
	}
	return err
}

// splitArchives finds the archives that lie end to end in a .distcp file. It goes
// backwards, as only an archive's end tells its length. Any other file is one section.
func splitArchives(f format.File) ([]section, error) {
	// PyTorch ends each archive with a zip64 record, its locator and the plain record.
	const trailerSize = 56 + 20 + 22
	var sections []section
	for end := f.Size(); end > 0; end = sections[len(sections)-1].start {
		start := int64(0)
		if end > trailerSize && len(sections) < format.MaxTensors {
			trailer, err := format.ReadAt(f, end-trailerSize, trailerSize)
			if err != nil {
				return nil, err
			}
			before := uint64(end - trailerSize)
			size, offset := binary.LittleEndian.Uint64(trailer[40:]), binary.LittleEndian.Uint64(trailer[48:])
			if bytes.HasPrefix(trailer, []byte("PK\x06\x06")) && size <= before && offset <= before-size {
				start = int64(before - size - offset)
			}
		}
		sections = append(sections, section{start, end})
	}
	slices.Reverse(sections)
	return sections, nil
}

// archive is one zip archive, with names that leave out its top directory.
type archive struct {
	part     *format.Part
	file     format.File
	members  map[string]zipdir.Member
	storages map[string]*storage
	// certain is set when the archive is PyTorch's whatever its pickle holds.
	certain   bool
	bigEndian bool
}

// addArchive adds the tensors and storages of one archive to part, with names under prefix.
func addArchive(part *format.Part, f format.File, members []zipdir.Member, prefix string, certain bool) error {
	a := archive{part: part, file: f, members: map[string]zipdir.Member{}, storages: map[string]*storage{}, certain: certain}
	var storages []*storage
	for _, member := range members {
		_, name, _ := strings.Cut(member.Name, "/")
		a.members[name] = member
		if holdsStorage(name) {
			a.storages[name] = newStorage(dotted(prefix, name), member)
			storages = append(storages, a.storages[name])
		}
	}
	if err := a.readByteOrder(); err != nil {
		return err
	}
	if err := a.addPickle("data", prefix); err != nil || !a.certain {
		return err
	}
	// TorchScript keeps the tensors that its code names apart.
	if err := a.addPickle("constants", dotted(prefix, "constants")); err != nil {
		return err
	}
	if err := a.addExported(prefix); err != nil {
		return err
	}
	for _, s := range storages {
		s.addTo(part)
	}
	return nil
}

func dotted(prefix, name string) string {
	if prefix == "" {
		return name
	}
	return prefix + "." + name
}

// holdsStorage knows where torch.save, torch.jit.save, torch.package and torch.export put storages.
func holdsStorage(name string) bool {
	switch dir, base := path.Split(name); dir {
	case "data/", "constants/":
		return true
	case ".data/":
		return path.Ext(base) == ".storage"
	case exportedWeights, exportedConstants:
		return path.Ext(base) != ".json"
	}
	return false
}

func newStorage(name string, member zipdir.Member) *storage {
	s := &storage{name: name, Region: format.Region{Offset: member.Offset, Size: member.Length, DType: format.Uint8}}
	if !member.Stored() {
		s.unlocated = "is compressed in its zip archive"
	}
	return s
}

func (a *archive) readByteOrder() error {
	member, ok := a.members["byteorder"]
	if !ok || !member.Readable() {
		return nil
	}
	order, err := io.ReadAll(io.LimitReader(member.Open(a.file), int64(len("little")+1)))
	if err != nil && !zipdir.Malformed(err) {
		return err
	}
	a.bigEndian = string(order) == "big"
	a.certain = a.certain || a.bigEndian || string(order) == "little"
	return nil
}

// addPickle adds the tensors of NAME.pkl, whose storages lie in NAME/.
func (a *archive) addPickle(name, prefix string) error {
	member, ok := a.members[name+".pkl"]
	if !ok || !member.Readable() {
		return nil
	}
	p, err := pickle.Load(member.Open(a.file))
	if err != nil {
		err = pickleError(a.part.Path, err)
		if _, damaged := errors.AsType[*format.Damage](err); damaged && !a.certain {
			return nil
		}
		return err
	}
	storageOf := func(key string) *storage { return a.storages[name+"/"+key] }
	for _, persistent := range p.Persistent {
		ref, ok := parseReference(persistent)
		if !ok {
			continue
		}
		a.certain = a.certain || ref.width != 0
		s := storageOf(ref.key)
		switch size, ok := format.ByteSize([]int64{ref.count}, ref.width); {
		case !a.certain:
		case s == nil:
			return format.Damaged(a.part.Path, "lacks a storage that its pickle names (%q)", name+"/"+ref.key)
		case !ok || size > s.Size:
			return format.Damaged(a.part.Path, "has %d bytes in storage %q (its pickle expects %d elements of %s)", s.Size, name+"/"+ref.key, ref.count, ref.dtype)
		case ref.width != 0:
			s.DType = ref.dtype
		}
	}
	if !a.certain {
		return nil
	}
	return addViews(a.part, p, prefix, a.bigEndian, storageOf)
}

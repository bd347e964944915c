package gguf

import (
	"fmt"
	"path"
	"regexp"
	"strconv"

	"tensorfs/store/internal/format"
)

// split is what a file says of the set that llama-gguf-split made it a part of.
type split struct {
	// number counts from 0. A count below 2 means a file that stands alone.
	number, count int64
	// tensors is their number in all parts together.
	tensors int64
}

// splitSet tells sets apart. llama.cpp finds parts by name, so stem is empty for files that were renamed.
type splitSet struct {
	dir, stem string
	count     int64
}

type splitFile struct {
	split
	path string
}

var splitName = regexp.MustCompile(`^(.*)-(\d{5})-of-(\d{5})\.gguf$`)

// CheckSplits checks each part of a split model against its name and the other parts.
// A gap that the names show is left to package sets.
func CheckSplits(dir format.Dir, parts map[string]format.Part) ([]*format.Damage, error) {
	var damages []*format.Damage
	var order []splitSet
	sets := map[splitSet][]splitFile{}
	for _, file := range dir.Paths() {
		if parts[file].Format != name {
			continue
		}
		own, err := readSplit(dir, file)
		if err != nil {
			return nil, err
		} else if own.count < 2 {
			continue
		}
		key := splitSet{dir: path.Dir(file), count: own.count}
		if match := splitName.FindStringSubmatch(file); match != nil {
			key.stem = match[1]
			key.count, _ = strconv.ParseInt(match[3], 10, 64) // the pattern has only digits
		}
		if sets[key] == nil {
			order = append(order, key)
		}
		sets[key] = append(sets[key], splitFile{own, file})
	}
	for _, key := range order {
		if damage := key.check(sets[key], parts); damage != nil {
			for _, file := range sets[key] {
				damage.Set = append(damage.Set, file.path)
			}
			damages = append(damages, damage)
		}
	}
	return damages, nil
}

func (s splitSet) check(files []splitFile, parts map[string]format.Part) *format.Damage {
	found := map[int64]bool{}
	var tensors int64
	for _, file := range files {
		found[file.number] = true
		tensors += int64(len(parts[file.path].Tensors))
		if s.stem == "" {
			continue
		}
		if file.path != fmt.Sprintf("%s-%05d-of-%05d.gguf", s.stem, file.number+1, file.count) {
			return format.Damaged(file.path, "is the wrong part (it says that it is part %d of %d)", file.number+1, file.count)
		}
		if file.tensors != files[0].tensors {
			return format.Damaged(file.path, "belongs to another model than %s (one of %d tensors, not %d)", files[0].path, file.tensors, files[0].tensors)
		}
	}
	complete := int64(len(found)) >= s.count
	if s.stem == "" && !complete {
		cause := fmt.Sprintf("is part %d of %d, and its directory has only %d of them", files[0].number+1, s.count, len(found))
		return &format.Damage{Path: files[0].path, Cause: cause, Cure: "put the others beside it", Missing: true, Mild: true}
	}
	if s.stem != "" && complete && files[0].tensors > 0 && tensors != files[0].tensors {
		damage := format.Damaged(files[0].path, "and its other parts come from different splits (they hold %d tensors, not %d)", tensors, files[0].tensors)
		damage.Cure = "download or split all of them again"
		return damage
	}
	return nil
}

func readSplit(dir format.Dir, file string) (split, error) {
	f, err := dir.Open(file)
	if err != nil {
		return split{}, err
	}
	defer f.Close()
	h, err := openHeader(file, f)
	if h == nil {
		return split{}, err
	}
	h.skip(1, 8) // the number of tensors
	h.metadata(h.uint64())
	return h.split, h.Err
}

package orbax

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/pyjson"
)

// The keys that describe an array, below its name.
const (
	zarr2Key = "/.zarray"
	zarr3Key = "/zarr.json"
)

// arrayName returns the name of the array that key describes, if it does.
func arrayName(key string) (string, bool) {
	if name, ok := strings.CutSuffix(key, zarr2Key); ok {
		return name, true
	}
	return strings.CutSuffix(key, zarr3Key)
}

// An array is a zarr array of either version.
type array struct {
	name  string
	path  string // of the file that describes it
	dtype format.DType
	shape []int64
	size  int64 // of its values, where the type has a known width

	// undecodable says why the values cannot be decoded. It is empty if they can.
	undecodable string
	// opaque is set if the chunks cannot even be located. The fields below then mean nothing.
	opaque bool

	// A key holds a block of the array. That is one chunk, unless the array
	// is sharded: then it is a grid of chunks, and an index of them.
	block, chunk        []int64
	sharded             bool
	indexFirst          bool
	indexSummed         bool
	chunkSize           int64
	compressor          string // "", "zstd" or "gzip"
	keyStart, separator string
	fill                []byte // one element; nil if we cannot tell
}

func (a *array) markUndecodable(why string, args ...any) {
	a.undecodable = cmp.Or(a.undecodable, fmt.Sprintf(why, args...))
}

func (a *array) damaged(cause string) error {
	return format.Damaged(a.path, "describes the array %q with %s", a.name, cause)
}

// readArray reads the description of an array. It returns nil if there is none, as for a zarr group.
func readArray(s *files, find lookup, name string) (*array, error) {
	a := &array{name: name}
	parse := a.parseZarr2
	v, found, err := find(name + zarr2Key)
	if !found && err == nil {
		parse = a.parseZarr3
		v, found, err = find(name + zarr3Key)
	}
	if !found {
		return nil, err
	}
	a.path = v.path
	if v.size > maxDescription {
		return nil, format.PastLimit(v.path, "bytes of zarr metadata", uint64(v.size), maxDescription)
	}
	text, err := s.read(v)
	if err != nil {
		return nil, err
	}
	if !pyjson.Valid(text) {
		return nil, a.damaged("truncated or malformed JSON")
	}
	if !parse(text) {
		return nil, nil
	}
	return a, a.measure()
}

func (a *array) parseZarr2(text []byte) bool {
	var meta struct {
		Shape, Chunks []int64
		DType         json.RawMessage
		Compressor    *struct{ ID string }
		Filters       []json.RawMessage
		Order         string
		Separator     string          `json:"dimension_separator"`
		Fill          json.RawMessage `json:"fill_value"`
	}
	if pyjson.Unmarshal(text, &meta) != nil || meta.Shape == nil {
		return false
	}
	a.shape, a.block, a.chunk = meta.Shape, meta.Chunks, meta.Chunks
	a.separator = cmp.Or(meta.Separator, ".")
	var bigEndian bool
	if a.dtype, bigEndian = zarr2DType(typeName(meta.DType)); bigEndian {
		a.markUndecodable("is big-endian")
	}
	a.fill = fillValue(meta.Fill, a.dtype)
	if meta.Compressor != nil {
		a.compressWith(meta.Compressor.ID)
	}
	if len(meta.Filters) > 0 {
		a.markUndecodable("is stored through zarr filters")
	}
	if meta.Order == "F" && len(a.shape) > 1 {
		a.markUndecodable("is in Fortran order")
	}
	return true
}

func (a *array) compressWith(name string) {
	if a.compressor != "" || name != "zstd" && name != "gzip" {
		a.markUndecodable("is stored with the codec %q", name)
	}
	a.compressor = name
}

// An extension is a codec, a chunk grid or a key encoding of zarr v3.
type extension struct {
	Name          string
	Configuration struct {
		Endian, Separator string
		ChunkShape        []int64 `json:"chunk_shape"`
		Codecs            []extension
		IndexCodecs       []extension `json:"index_codecs"`
		IndexLocation     string      `json:"index_location"`
	}
}

func (a *array) parseZarr3(text []byte) bool {
	var meta struct {
		Shape        []int64
		DType        json.RawMessage `json:"data_type"`
		Grid         extension       `json:"chunk_grid"`
		Keys         extension       `json:"chunk_key_encoding"`
		Codecs       []extension
		Transformers []json.RawMessage `json:"storage_transformers"`
		Fill         json.RawMessage   `json:"fill_value"`
	}
	err := pyjson.Unmarshal(text, &meta)
	if meta.Shape == nil {
		return false
	}
	a.shape, a.dtype = meta.Shape, format.DType(typeName(meta.DType))
	a.block, a.chunk = meta.Grid.Configuration.ChunkShape, meta.Grid.Configuration.ChunkShape
	a.fill = fillValue(meta.Fill, a.dtype)
	if err != nil || meta.Grid.Name != "regular" || len(meta.Transformers) > 0 {
		a.markUndecodable("is stored with an unknown zarr extension")
	}
	switch meta.Keys.Name {
	case "default":
		a.keyStart, a.separator = "c", cmp.Or(meta.Keys.Configuration.Separator, "/")
	case "v2":
		a.separator = cmp.Or(meta.Keys.Configuration.Separator, ".")
	default:
		a.markUndecodable("has chunk keys in the encoding %q", meta.Keys.Name)
	}
	codecs := meta.Codecs
	if len(codecs) == 1 && codecs[0].Name == "sharding_indexed" {
		codecs = a.shardWith(codecs[0])
	}
	for _, codec := range codecs {
		if codec.Name != "bytes" {
			a.compressWith(codec.Name)
		} else if codec.Configuration.Endian == "big" && a.dtype.Width() > 1 {
			a.markUndecodable("is big-endian")
		}
	}
	return true
}

// shardWith applies the sharding codec and returns the codecs of the chunks within.
func (a *array) shardWith(codec extension) []extension {
	config := codec.Configuration
	a.sharded, a.chunk, a.indexFirst = true, config.ChunkShape, config.IndexLocation == "start"
	for _, codec := range config.IndexCodecs {
		if codec.Name == "crc32c" && !a.indexSummed {
			a.indexSummed = true
		} else if codec.Name != "bytes" || codec.Configuration.Endian == "big" {
			a.markUndecodable("has a shard index in an unknown encoding")
		}
	}
	return config.Codecs
}

// measure checks the shapes and works out the sizes.
func (a *array) measure() error {
	if len(a.shape) > format.MaxRank {
		return format.PastLimit(a.path, "dimensions", uint64(len(a.shape)), format.MaxRank)
	}
	if a.separator != "." && a.separator != "/" {
		a.markUndecodable("has chunk keys with the separator %q", a.separator)
	}
	width := storedWidth(a.dtype)
	a.opaque = a.undecodable != "" || width == 0
	if a.dtype.Width() == 0 {
		a.markUndecodable("has the type %q", a.dtype)
	}
	var ok bool
	if a.size, ok = format.ByteSize(a.shape, width); !ok {
		return a.damaged("an impossible shape")
	}
	if !a.opaque && a.size > 0 {
		blockSize, ok := format.ByteSize(a.block, width)
		if !ok || blockSize == 0 || len(a.block) != len(a.shape) || !slices.EqualFunc(a.block, a.chunk, divisible) {
			return a.damaged("an impossible chunk shape")
		}
		if blockSize > maxArrayBytes {
			return format.PastLimit(a.path, "bytes in a chunk", uint64(blockSize), maxArrayBytes)
		}
		a.chunkSize, _ = format.ByteSize(a.chunk, width)
	}
	if a.size > maxArrayBytes {
		return format.PastLimit(a.path, "bytes in an array", uint64(a.size), maxArrayBytes)
	}
	return nil
}

func divisible(whole, part int64) bool { return part > 0 && whole%part == 0 }

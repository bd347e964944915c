package formattest

import (
	"encoding/binary"
	"slices"

	"github.com/klauspost/compress/snappy"
)

// Table returns a table in LevelDB's format, such as TensorFlow's index, with no valid checksums.
// Each block has keys and values in turn.
func Table(compress bool, blocks ...[]string) []byte {
	var file []byte
	appendBlock := func(pairs []string) (place []byte) {
		var block []byte
		last := ""
		for pair := range slices.Chunk(pairs, 2) {
			key, repeated := pair[0], 0
			for repeated < min(len(key), len(last)) && key[repeated] == last[repeated] {
				repeated++
			}
			block = append(appendVarints(block, repeated, len(key)-repeated, len(pair[1])), key[repeated:]+pair[1]...)
			last = key
		}
		block = append(block, Uint32s(0, 1)...)
		var compression byte
		if compress {
			block, compression = snappy.Encode(nil, block), 1
		}
		place = appendVarints(nil, len(file), len(block))
		file = append(append(file, block...), compression, 0, 0, 0, 0)
		return place
	}
	var places []string
	for _, pairs := range blocks {
		places = append(places, pairs[len(pairs)-2], string(appendBlock(pairs)))
	}
	footer := make([]byte, 40)
	copy(footer, append(appendBlock(nil), appendBlock(places)...))
	return binary.LittleEndian.AppendUint64(append(file, footer...), 0xdb4775248b80fb57)
}

func appendVarints(data []byte, numbers ...int) []byte {
	for _, n := range numbers {
		data = binary.AppendUvarint(data, uint64(n))
	}
	return data
}

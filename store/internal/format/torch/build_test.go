package torch

import (
	"archive/zip"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"tensorfs/store/internal/format/formattest"
)

// These build the opcodes that push one value.

func text(s string) string { return "\x8c" + string([]byte{byte(len(s))}) + s }

func number(n int) string { return fmt.Sprintf("I%d\n", n) }

func tuple(items ...string) string { return "(" + strings.Join(items, "") + "t" }

func dict(pairs ...string) string { return "}(" + strings.Join(pairs, "") + "u" }

func global(name string) string {
	dot := strings.LastIndex(name, ".")
	return "c" + name[:dot] + "\n" + name[dot+1:] + "\n"
}

func call(name string, args ...string) string { return global(name) + tuple(args...) + "R" }

func instance(class string, attributes ...string) string {
	return call(class) + dict(attributes...) + "b"
}

func numbers(ns ...int) string {
	items := make([]string, len(ns))
	for i, n := range ns {
		items[i] = number(n)
	}
	return tuple(items...)
}

func stored(class, key string, count int) string {
	return tuple(text("storage"), global("torch."+class), text(key), text("cpu"), number(count)) + "Q"
}

func tensor(storage string, offset int, shape, strides string, more ...string) string {
	return call("torch._utils._rebuild_tensor_v2", storage, number(offset), shape, strides, "\x89}", strings.Join(more, ""))
}

func pickled(value string) string { return "\x80\x02" + value + "." }

// letters is the storage that holds values, and whole is all of it as a matrix.
const values = "aabbccddeeff"

var (
	letters = stored("HalfStorage", "0", 6)
	whole   = tensor(letters, 0, numbers(2, 3), numbers(3, 1))
)

// zipped takes names and contents in turn.
func zipped(header zip.FileHeader, members ...string) string {
	var archive strings.Builder
	w := zip.NewWriter(&archive)
	for member := range slices.Chunk(members, 2) {
		content, _ := w.CreateHeader(&zip.FileHeader{Name: "archive/" + member[0], Method: header.Method, Extra: header.Extra})
		_, _ = io.WriteString(content, member[1])
	}
	_ = w.Close()
	return archive.String()
}

var aligned = zip.FileHeader{Extra: []byte("FB\x00\x00")}

func saved(value string, more ...string) string {
	return zipped(aligned, append([]string{"data.pkl", pickled(value), "data/0", values}, more...)...)
}

const legacyMagic = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19."

func legacy(value string, keys ...string) string {
	return legacyMagic + pickled(number(1001)) + pickled("}") + pickled(value) + pickled(tuple(keys...)) +
		string(binary.LittleEndian.AppendUint64(nil, 6)) + values
}

// metadata lists w, a matrix of the given rows, as items of the file "data".
func metadata(rows int, items ...string) string {
	return pickled(instance("torch.distributed.checkpoint.metadata.Metadata",
		text("state_dict_metadata"), dict(text("w"), instance("m.TensorStorageMetadata", text("size"), call("torch.Size", numbers(rows, 3)))),
		text("storage_data"), dict(items...)))
}

func listed(row int, file string, offset, length int) string {
	return instance("m.MetadataIndex", text("fqn"), text("w"), text("offset"), call("torch.Size", numbers(row, 0))) +
		instance("m._StorageInfo", text("relative_path"), text(file), text("offset"), number(offset), text("length"), number(length))
}

func alone(data string) formattest.Dir { return formattest.Dir{"blob": []byte(data)} }

func describe(t testing.TB, dir formattest.Dir) string {
	t.Helper()
	return formattest.Describe(t, dir, Format)
}

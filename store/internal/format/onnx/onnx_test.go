package onnx

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/formattest"
	"tensorfs/store/internal/testutil/testenv"
)

var message, varint = formattest.Message, formattest.Varint

func node(output, operator string, attributes ...string) string {
	return message(graphNode, message(nodeOutput, output), message(nodeOperator, operator), strings.Join(attributes, ""))
}

func attribute(name, value string) string {
	return message(nodeAttribute, message(attributeName, name), value)
}

// vector is the fields of a tensor of one dimension.
func vector(name string, dataType, length int64, data ...string) string {
	return varint(tensorDims, length) + varint(tensorType, dataType) + message(tensorName, name) + strings.Join(data, "")
}

func raw(name, values string) string {
	return vector(name, 2, int64(len(values)), message(tensorRaw, values))
}

// external takes keys and values in turn.
func external(name string, length int64, entries ...string) string {
	fields := vector(name, 2, length, varint(tensorLocation, 1))
	for entry := range slices.Chunk(entries, 2) {
		fields += message(tensorExternal, message(1, entry[0]), message(2, entry[1]))
	}
	return message(graphInitializer, fields)
}

func build(graph ...string) string {
	return varint(modelIRVersion, 10) + message(modelGraph, node("y", "Relu"), strings.Join(graph, ""))
}

var everything = build(
	node("c", "Constant", attribute("value", message(attributeTensor, raw("", "const")))),
	node("if", "If", attribute("then", message(attributeGraph, message(graphInitializer, raw("k", "inner"))))),
	node("n", "Custom", attribute("list", message(attributeTensors, raw("", "x"))+message(attributeTensors, raw("", "y")))),
	message(graphInitializer, message(tensorDims, "\x01\x02"), varint(tensorType, 10), message(tensorName, "w"), message(tensorRaw, "half")),
	message(graphInitializer, vector("floats", 1, 1, message(tensorFloats, "1234"))),
	message(graphInitializer, vector("ints", 7, 2, message(tensorInt64s, "ab"))),
	message(graphInitializer, vector("unpacked", 7, 2, varint(tensorInt64s, 1), varint(tensorInt64s, 2))),
	message(graphInitializer, vector("new", 90, 3, message(tensorRaw, "?"))),
	message(graphInitializer, vector("empty", 1, 0)),
	message(graphSparseInitializer, message(sparseValues, raw("s", "v")), message(sparseIndices, raw("", "i"))),
	external("far", 3, "location", "./data", "offset", "2", "length", "3"),
	external("first", 2, "location", "data"),
)

func examine(t testing.TB, model string) (*format.Report, formattest.Dir) {
	dir := formattest.Dir{"sub/blob": []byte(model), "sub/data": []byte("01234"), "secret": []byte("01234")}
	return formattest.Examine(t, dir, Format), dir
}

func TestTensors(t *testing.T) {
	function := message(modelFunction, message(functionName, "F"),
		message(functionNode, message(nodeOutput, "c"), message(nodeOperator, "Constant"), attribute("value", message(attributeTensor, raw("", "f")))))
	report, dir := examine(t, everything+function)
	got := map[string]string{}
	for path, part := range report.Parts {
		for _, tensor := range part.Tensors {
			got[tensor.Name] = fmt.Sprint(tensor.DType, tensor.Shape)
			if tensor.InFile() {
				got[tensor.Name] += " " + string(dir[path][tensor.Offset:][:tensor.Size])
			}
			if tensor.Encoding != format.Plain {
				got[tensor.Name] += " " + tensor.Note
			}
		}
	}
	want := map[string]string{
		"c": "uint8[5] const", "if.then.k": "uint8[5] inner", "n.list.0": "uint8[1] x", "n.list.1": "uint8[1] y",
		"w": "float16[1 2] half", "floats": "float32[1] 1234", "empty": "float32[0] ", "F.c": "uint8[1] f",
		"far": "uint8[3] 234", "first": "uint8[2] 01",
		"ints":      "int64[2] ab is stored as varints",
		"unpacked":  "int64[2] is stored value by value",
		"new":       "onnx_type_90[3] ? has a dtype that only ONNX can lay out (onnx_type_90)",
		"s.values":  "uint8[1] v is part of a sparse tensor",
		"s.indices": "uint8[1] i is part of a sparse tensor",
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %q and %v\nwant %q", got, report.Damage, want)
	}
}

func TestLeftWhole(t *testing.T) {
	other := varint(1, 3) + message(7, message(1, message(2, "name"), message(4, "some text")), message(5, varint(1, 7), message(9, "x")))
	for name, data := range map[string]string{
		"text":                "\b\nbackspace, then text",
		"other protobuf":      other,
		"other protobuf, cut": other[:len(other)-1],
		"lone tensor":         raw("w", "values"),
		"very long name":      build(message(graphInitializer, raw(strings.Repeat("n", 4097), "x"))),
	} {
		if report, _ := examine(t, data); len(report.Parts)+len(report.Damage) != 0 {
			t.Errorf("%s gave %+v", name, report)
		}
	}
}

func TestDamage(t *testing.T) {
	nested := ""
	for range format.MaxNesting {
		nested = node("y", "If", attribute("g", message(attributeGraph, nested)))
	}
	for cause, graph := range map[string]string{
		"invalid protobuf":                       "\x2a\x7f",
		"levels of subgraphs":                    nested,
		"dimensions":                             message(graphInitializer, message(tensorDims, strings.Repeat("\x01", 65))),
		"impossible shape":                       message(graphInitializer, vector("w", 1, -1)),
		"has 3 bytes for":                        message(graphInitializer, vector("w", 1, 1, message(tensorRaw, "123"))),
		"has 2 bytes for":                        external("w", 3, "location", "data", "length", "2"),
		"impossible place":                       external("w", 1, "location", "data", "offset", "-1"),
		"does not say where":                     external("w", 1),
		"outside its directory":                  external("w", 1, "location", "../secret"),
		"sub/gone is missing":                    external("w", 1, "location", "gone"),
		"sub/data is truncated (5 bytes; 9 expe": external("v", 6, "location", "data") + external("w", 3, "location", "data", "offset", "6"),
	} {
		if report, _ := examine(t, build(graph)); !strings.Contains(fmt.Sprint(report.Damage), cause) {
			t.Errorf("got %v, want %q", report.Damage, cause)
		}
	}
}

func TestEveryCutAfterTheFirstNodeIsTruncation(t *testing.T) {
	for size := strings.Index(everything, "Relu") + len("Relu"); size < len(everything); size++ {
		if report, _ := examine(t, everything[:size]); !strings.Contains(fmt.Sprint(report.Damage), "is truncated") {
			t.Fatalf("%d of %d bytes gave %v", size, len(everything), report.Damage)
		}
	}
}

func TestCutGraphWithoutNodes(t *testing.T) {
	model := varint(modelIRVersion, 10) + message(modelGraph, message(graphInitializer, raw("w", "values")))
	if report, _ := examine(t, model[:len(model)-3]); !strings.Contains(fmt.Sprint(report.Damage), "is truncated") {
		t.Errorf("got %+v", report)
	}
}

func TestSamples(t *testing.T) {
	dir := formattest.Load(t, testenv.Sample(t, "containers"))
	report := formattest.Examine(t, dir, Format)
	if len(report.Parts) != 3 || report.Damage != nil {
		t.Fatalf("got %+v", report)
	}
	for _, path := range []string{"inline.onnx", "ext.onnx.data"} {
		w := report.Parts[path].Tensors[0]
		if w.Name != "w" || w.Size != 48*64*4 || !bytes.HasSuffix(dir["w.npy"], dir[path][w.Offset:][:w.Size]) {
			t.Errorf("%s holds %+v", path, w)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(everything))
	f.Add([]byte(build(external("w", 2, "location", "blob", "offset", "1"))))
	f.Fuzz(func(t *testing.T, data []byte) { examine(t, string(data)) })
}

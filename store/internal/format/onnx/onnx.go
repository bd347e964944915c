// Package onnx finds the tensors of ONNX models, inline and in external data files.
package onnx

import (
	"cmp"
	"errors"
	"regexp"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/protobuf"
)

// Format is ONNX's ModelProto.
var Format = format.Format{Name: "onnx", Match: match, Parse: parse}

// Extension ends the usual name of a model.
const Extension = ".onnx"

// The numbers of fields in onnx.proto.
const (
	modelIRVersion = 1
	modelGraph     = 7
	modelTraining  = 20
	modelFunction  = 25

	graphNode              = 1
	graphInitializer       = 5
	graphSparseInitializer = 15

	functionName = 1
	functionNode = 7

	nodeOutput    = 2
	nodeOperator  = 4
	nodeAttribute = 5

	attributeName    = 1
	attributeTensor  = 5
	attributeGraph   = 6
	attributeTensors = 10
	attributeGraphs  = 11
	attributeSparse  = 22
	attributeSparses = 23

	sparseValues  = 1
	sparseIndices = 2
)

// match looks for a small IR version, which writers put first. ONNX has no magic number.
func match(_ string, head []byte) bool {
	const lastPlausibleVersion = 63
	return len(head) > 2 && uint64(head[0]) == protowire.EncodeTag(modelIRVersion, protowire.VarintType) &&
		head[1] >= 1 && head[1] <= lastPlausibleVersion
}

// model collects the tensors of one file.
type model struct {
	*protobuf.Reader
	inline   []format.Tensor
	external []externalTensor
	// certain is set by a node, or by a tensor with its data, which other protobufs
	// do not resemble. Until then, whatever is wrong means that the file is not ONNX.
	certain bool
	depth   int
}

func parse(dir format.Dir, path string, f format.File) ([]format.Part, error) {
	m := readModel(path, f)
	_, damaged := errors.AsType[*format.Damage](m.Err)
	switch cut := errors.Is(m.Err, format.ErrCut); {
	case m.Err != nil && !damaged && !cut && !errors.Is(m.Err, format.ErrBeyond):
		return nil, m.Err
	case !m.certain:
		return nil, nil
	case m.Claimed > f.Size():
		return nil, format.Truncated(path, f.Size(), m.Claimed)
	case damaged:
		return nil, m.Err
	case m.Err != nil:
		return nil, nil
	}
	return withExternal(dir, format.Part{Path: path, Tensors: m.inline}, m.external)
}

func readModel(path string, file format.File) *model {
	m := &model{Reader: protobuf.NewReader(path, file, file.Size())}
	for f := range m.TopFields() {
		switch {
		case f.Is(modelGraph):
			m.graph(f, "")
		case f.Is(modelTraining):
			for graph := range m.Fields(f) {
				if graph.Is(1) || graph.Is(2) { // initialization and algorithm
					m.graph(graph, "training.")
				}
			}
		case f.Is(modelFunction):
			m.function(f)
		}
	}
	return m
}

// graph reads a graph whose tensors are named under prefix, as sibling subgraphs may use the same names.
func (m *model) graph(in protobuf.Field, prefix string) {
	if m.depth++; m.depth > format.MaxNesting {
		m.Fail(format.PastLimit(m.Path, "levels of subgraphs", uint64(m.depth), format.MaxNesting))
	}
	for f := range m.Fields(in) {
		switch {
		case f.Is(graphNode):
			m.node(f, prefix)
		case f.Is(graphInitializer):
			tensor := m.tensor(f)
			m.add(tensor, prefix+tensor.name)
		case f.Is(graphSparseInitializer):
			m.sparse(f, prefix, "")
		}
	}
	m.depth--
}

func (m *model) function(in protobuf.Field) {
	prefix := ""
	for f := range m.Fields(in) {
		if f.Is(functionName) {
			prefix = m.Text(f) + "."
		} else if f.Is(functionNode) {
			m.node(f, prefix)
		}
	}
}

var operatorName = regexp.MustCompile(`^[A-Z][A-Za-z0-9_]+$`)

// node names a constant as the graph does, by the node's first output.
func (m *model) node(in protobuf.Field, prefix string) {
	var output, operator string
	for f := range m.Fields(in) {
		switch {
		case f.Is(nodeOutput) && output == "":
			output = m.Text(f)
		case f.Is(nodeOperator):
			operator = m.Text(f)
			m.certain = m.certain || output != "" && operatorName.MatchString(operator)
		case f.Is(nodeAttribute):
			m.attribute(f, prefix, output, operator == "Constant")
		}
	}
}

func (m *model) attribute(in protobuf.Field, prefix, output string, constant bool) {
	var attribute string
	listed := 0
	name := func(inList bool) string {
		name := prefix + output
		if !constant {
			name += "." + attribute
		}
		if inList {
			name += "." + strconv.Itoa(listed)
			listed++
		}
		m.Spend(len(name))
		return name
	}
	for f := range m.Fields(in) {
		switch {
		case f.Is(attributeName):
			attribute = m.Text(f)
		case f.Is(attributeTensor), f.Is(attributeTensors):
			m.add(m.tensor(f), name(f.Is(attributeTensors)))
		case f.Is(attributeGraph), f.Is(attributeGraphs):
			m.graph(f, name(f.Is(attributeGraphs))+".")
		case f.Is(attributeSparse), f.Is(attributeSparses):
			m.sparse(f, "", name(f.Is(attributeSparses)))
		}
	}
}

// sparse reads a sparse tensor, which has the name of its values unless it is given one.
func (m *model) sparse(in protobuf.Field, prefix, name string) {
	for f := range m.Fields(in) {
		if !f.Is(sparseValues) && !f.Is(sparseIndices) {
			continue
		}
		tensor, suffix := m.tensor(f), ".indices"
		if f.Is(sparseValues) {
			name, suffix = cmp.Or(name, tensor.name), ".values"
		}
		tensor.note = "is part of a sparse tensor"
		m.add(tensor, prefix+name+suffix)
	}
}

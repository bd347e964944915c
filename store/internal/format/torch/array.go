package torch

import (
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/numpy"
	"tensorfs/store/internal/format/torch/pickle"
)

// InPickle is the note of a NumPy array whose bytes cannot be located, as when it was saved beside the tensors.
const InPickle = "is a NumPy array inside the pickle"

const joblibArray = "NumpyArrayWrapper"

// parseArray reads an object that would rebuild an array of NumPy or JAX.
func parseArray(o *pickle.Object) (v view, ok bool) {
	var shape, dtype, values any
	var fortran bool
	switch args, state := pickle.Items(o.Args), pickle.Items(o.State); baseName(o.Callable) {
	case "_reconstruct_array": // JAX's, which is given NumPy's function, arguments and state
		state = pickle.Items(pickle.Item(args, 2))
		fallthrough
	case "_reconstruct":
		shape, dtype, fortran, values = pickle.Item(state, 1), pickle.Item(state, 2), pickle.Item(state, 3) == true, pickle.Item(state, 4)
	case "_frombuffer":
		shape, dtype, fortran, values = pickle.Item(args, 2), pickle.Item(args, 1), pickle.Item(args, 3) != "C", pickle.Item(args, 0)
	case joblibArray:
		shape, dtype, fortran, values = pickle.Attribute(o, "shape"), pickle.Attribute(o, "dtype"), pickle.Attribute(o, "order") != "C", pickle.Item(args, 0)
	}
	array, sized, ok := describeArray(shape, dtype, fortran)
	content, located := values.(pickle.Bytes)
	if !located || sized && content.Size != array.Size {
		return view{dtype: array.DType, shape: array.Shape, note: InPickle}, ok
	}
	return view{dtype: array.DType, shape: array.Shape, note: array.Note, values: &content}, ok
}

// describeArray is numpy.Array for a pickled shape and dtype.
func describeArray(shape, dtype any, fortran bool) (array format.Tensor, sized, ok bool) {
	described, isObject := dtype.(*pickle.Object)
	dimensions, ok := integers(shape)
	if !isObject || !ok {
		return array, false, false
	}
	kind := pickle.Item(pickle.Items(described.Args), 0)
	// ml_dtypes gives a class, such as bfloat16, where NumPy gives a code.
	if named := format.DType(baseName(kind)); named.Width() > 0 {
		array, _ = numpy.Array("u1", dimensions, fortran)
		array.DType = named
		array.Size, sized = format.ByteSize(dimensions, named.Width())
		return array, sized, true
	}
	code, _ := pickle.Text(kind)
	order, _ := pickle.Text(pickle.Item(pickle.Items(described.State), 1))
	array, sized = numpy.Array(order+code, dimensions, fortran)
	return array, sized, true
}

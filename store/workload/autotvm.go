package workload

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"tensorfs/store/internal/format/pyjson"
)

// foreignTask is the name of a task whose record is sound, but is no conv2d or dense layer that we can read.
type foreignTask string

func (t foreignTask) Error() string { return "the task " + string(t) + " is not understood" }

func parseAutoTVM(line string) (record, error) {
	var fields struct {
		Input, Result []any
		Config        struct{ Index int }
		OldInput      json.RawMessage `json:"i"`
	}
	line = strings.Join(strings.Fields(line), " ")
	if err := pyjson.Unmarshal([]byte(line), &fields); err != nil {
		return record{}, fmt.Errorf("it is not an AutoTVM record (%w)", err)
	} else if fields.OldInput != nil {
		return record{}, errOldAutoTVM
	}
	target, hasTarget := element[string](fields.Input, 0)
	task, _ := element[string](fields.Input, 1)
	args, hasArgs := element[[]any](fields.Input, 2)
	if !hasTarget || task == "" || !hasArgs {
		return record{}, errors.New(`its "input" is not [target, task, arguments, …]`)
	}
	costs, _ := element[[]any](fields.Result, 0)
	failure, hasFailure := element[float64](fields.Result, 1)
	result := &Result{Task: task, Schedule: fields.Config.Index, text: line}
	for i := range costs {
		if cost, ok := element[float64](costs, i); ok && cost >= 0 {
			result.Timings = append(result.Timings, cost)
		}
	}
	if slices.Contains(costs, any("Infinity")) || slices.Contains(costs, any("NaN")) {
		failure = 1 // a run that gave no time
	}
	if !hasFailure || failure == 0 && (len(costs) == 0 || len(result.Timings) < len(costs)) {
		return record{}, errors.New(`its "result" is not [timings, error number, …]`)
	}
	found, understood := readTask(strings.ToLower(task), args)
	if !understood {
		return record{}, foreignTask(task)
	}
	if found.form.Target = target; failure == 0 {
		input, _ := json.Marshal(fields.Input[1:]) // it came from JSON
		found.result, result.input = result, string(input)
	}
	return found, nil
}

func element[T any](list []any, i int) (value T, ok bool) {
	if i < len(list) {
		value, ok = list[i].(T)
	}
	return value, ok
}

// sizesAt reads an argument of n sizes. TVM lets fewer stand for them, repeated.
func sizesAt(args []any, i, n int) (sizes []int) {
	list, isList := element[[]any](args, i)
	if !isList && i < len(args) {
		list = args[i : i+1]
	}
	for j := range list {
		size, ok := element[float64](list, j)
		if !ok || size < 0 || size > maxDimension || size != float64(int(size)) {
			return nil
		}
		sizes = append(sizes, int(size))
	}
	if len(sizes) == 0 || n%len(sizes) != 0 {
		return nil
	}
	return slices.Repeat(sizes, n/len(sizes))
}

// tensorAt reads ["TENSOR", shape, dtype]. The shape is nil unless it has the given rank.
func tensorAt(args []any, i, rank int) (shape []int, dtype string) {
	tensor, _ := element[[]any](args, i)
	if dims, _ := element[[]any](tensor, 1); len(dims) == rank {
		shape = sizesAt(tensor, 1, rank)
	}
	dtype, _ = element[string](tensor, 2)
	return shape, dtype
}

func readTask(task string, args []any) (found record, understood bool) {
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(task, word) })
	}
	rank := 4
	if strings.HasPrefix(task, "dense") {
		rank = 2
	}
	data, dataType := tensorAt(args, 0, rank)
	weight, weightType := tensorAt(args, 1, rank)
	if data == nil || weight == nil || has("transpose", "deformable", "bitserial", "backward", "without_weight_transform") {
		return found, false
	}
	// The last argument is the dtype of the output.
	found.form.DType = dataType
	if output, _ := element[string](args, len(args)-1); weightType != dataType || output != "" && output != dataType {
		found.form.DType = strings.TrimSuffix(dataType+","+weightType+","+output, ",")
	}
	if rank == 2 {
		found.geometry = Geometry{Operator: opDense, Batch: data[0], Channels: data[1], Filters: weight[0]}
		found.form.Layout = "NK"
		return found, data[1] == weight[1]
	}
	stride, padding, dilation := sizesAt(args, 2, 2), sizesAt(args, 3, 4), sizesAt(args, 4, 2)
	if !has("conv2d") || !has("nchw", "nhwc") || stride == nil || padding == nil || dilation == nil {
		return found, false
	}
	if found.form.Layout = "NCHW"; has("nhwc") {
		found.form.Layout = "NHWC"
		data, weight = []int{data[0], data[3], data[1], data[2]}, []int{weight[3], weight[2], weight[0], weight[1]}
	}
	filters, groups := weight[0], 1
	if has("depthwise") { // the weights are channels × multiplier, in either order
		filters, groups, weight[1] = weight[0]*weight[1], data[1], 1
	} else if has("group") {
		groups = data[1] / max(1, weight[1])
	}
	found.occurrence.Padding = (*[4]int)(padding)
	found.geometry = Geometry{
		Operator: opConv2D, Batch: data[0], Channels: data[1], Filters: filters, Groups: groups,
		Size:   [2]int{data[2] + padding[0] + padding[2], data[3] + padding[1] + padding[3]},
		Kernel: [2]int(weight[2:]), Stride: [2]int(stride), Dilation: [2]int(dilation),
	}
	return found, groups*weight[1] == data[1]
}

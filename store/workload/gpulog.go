package workload

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A record of a GPU tune log has two lines. The first has the tensors as the kernel
// takes them, rounded up to fill its tiles, so only the second gives the convolution.
const (
	gpuFirstSyntax  = "(INPUT) (O/16, C/16, KH, KW, 16, 16) (SH, SW) SPLIT, TIMING"
	gpuSecondSyntax = "N C H W O I KH KW SH SW PADDING, TIMING"
)

// The kernels run on tensor cores.
var gpuForm = Form{DType: "float16,float16,float32", Layout: "NCHW16c", Target: "nvptx"}

var (
	gpuFirstLine  = regexp.MustCompile(`^\([\d\s,]+\)\s*\(\s*(?:\d+\s*,\s*){5}\d+\s*\)\s*\([\d\s,]+\)(.*)$`)
	gpuSecondLine = regexp.MustCompile(`^((?:\d+\s+){10})\w+\s*,(.+)$`)

	errHalfARecord = errors.New("the last record lacks its second line, " + gpuSecondSyntax)
)

// parseGPUFirst reads the result from a line that gpuFirstLine matches.
func parseGPUFirst(line string) (*Result, error) {
	tuning := strings.TrimSpace(gpuFirstLine.FindStringSubmatch(line)[1])
	if tuning == "" {
		return nil, errors.New("it is not " + gpuFirstSyntax)
	}
	result, err := parseTuning(tuning)
	if err != nil {
		return nil, err
	}
	result.text = strings.Join(strings.Fields(line), " ")
	return result, nil
}

// parseGPUSecond completes the record that result came from.
func parseGPUSecond(line string, result *Result) (record, error) {
	match := gpuSecondLine.FindStringSubmatch(line)
	if match == nil {
		return record{}, errors.New("it is not " + gpuSecondSyntax + ", which the line before it needs")
	}
	n, err := parseSizes(strings.Join(strings.Fields(match[1]), " "), " ")
	if err != nil {
		return record{}, err
	}
	if _, err := parseTuning("0," + match[2]); err != nil {
		return record{}, err
	}
	channels, channelsEach := n[1], n[5]
	if channelsEach == 0 || channels%channelsEach != 0 {
		return record{}, fmt.Errorf("its kernel's %d channels do not fit its input's %d", channelsEach, channels)
	}
	result.text += "\n" + strings.Join(strings.Fields(line), " ")
	geometry := Geometry{
		Operator: opConv2D, Batch: n[0], Channels: channels, Filters: n[4], Groups: channels / channelsEach,
		Size: [2]int(n[2:]), Kernel: [2]int(n[6:]), Stride: [2]int(n[8:]), Dilation: undilated,
	}
	return record{geometry: geometry, form: gpuForm, result: result}, nil
}

package workload

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The notation's kernels take int8 in groups of 4 channels, and fill 16 filters (128 if dense) at a time.
const (
	logDType    = "int8"
	denseLayout = "NK128n4k"

	convSyntax  = "(N, C/c, H, W, c) (O/16, C/c, KH, KW, c/4, 16, 4) (SH, SW)"
	denseSyntax = "(M, K) (O/128, K/4, 128, 4) dense"
)

// These keep a damaged tuning result, a comment, or a line that ran into this one, from being read as a model's path.
var (
	tuningLike  = regexp.MustCompile(`^(\[|[-+]?[\d.]+\s*([,;]|$)|[\d\s.]+$)`)
	timingsLike = regexp.MustCompile(`(?i)^\w+(\s*,\s*([-+.\de]+|nan|inf))+$`)
	trailerLike = regexp.MustCompile(`\d\)\s+\(\d|\s#\s|\.json\s+(#|\d+\s*,)|\s(#|\d+\s*,)[^/\\]*$`)
	trailerMark = regexp.MustCompile(`\s(#|\d+\s*,)`)
)

// hasTrailer allows a comment's or a result's mark only in the directories of a JSON file, as in "runs #2/net.json".
func hasTrailer(path string) bool {
	return trailerLike.MatchString(path) || trailerMark.MatchString(path) && !strings.HasSuffix(path, ".json")
}

// parseLogLine reads a line of a shape log or of a tune log.
func parseLogLine(line string) (found record, format Format, err error) {
	tuples := make([][]int, 0, 3)
	for strings.HasPrefix(line, "(") {
		inside, rest, closed := strings.Cut(line[1:], ")")
		if !closed {
			return found, "", errors.New("a parenthesis is not closed")
		}
		tuple, err := parseSizes(inside, ",")
		if err != nil {
			return found, "", err
		}
		tuples, line = append(tuples, tuple), strings.TrimSpace(rest)
	}
	after, dense := strings.CutPrefix(line, "dense")
	switch has := func(i, sizes int) bool { return len(tuples[i]) == sizes }; {
	case len(tuples) == 3 && has(0, 5) && has(1, 7) && has(2, 2):
		found, err = logConv(tuples[0], tuples[1], tuples[2])
	case len(tuples) == 2 && has(0, 2) && has(1, 4) && dense && (after == "" || after[0] == ' ' || after[0] == '\t'):
		found, err = logDense(tuples[0], tuples[1])
		line = strings.TrimSpace(after)
	default:
		err = fmt.Errorf("it is neither %s nor %s", convSyntax, denseSyntax)
	}
	switch {
	case err != nil || line == "":
	case strings.ContainsAny(line[:1], "[+-.0123456789") && tuningLike.MatchString(line), timingsLike.MatchString(line):
		found.result, err = parseTuning(line)
		return found, formatTuneLog, err
	case strings.ContainsAny(line[:1], ",;)#") || strings.ContainsAny(line, ")#,") && hasTrailer(line):
		err = fmt.Errorf("%.60q after the shape is not a model's path", line)
	default:
		found.occurrence.Path = line
		found.occurrence.Model, err = modelName(line)
	}
	return found, formatShapeLog, err
}

func parseSizes(text, separator string) ([]int, error) {
	sizes := make([]int, 0, 7)
	for field := range strings.SplitSeq(text, separator) {
		size, err := strconv.ParseUint(strings.TrimSpace(field), 10, 31)
		if err != nil {
			return nil, fmt.Errorf("%.30q is not a whole number up to %d", strings.TrimSpace(field), maxDimension)
		}
		sizes = append(sizes, int(size))
	}
	return sizes, nil
}

func logConv(data, kernel, stride []int) (record, error) {
	block := data[4]
	if kernel[1] != data[1] || 4*kernel[4] != block || kernel[5] != 16 || kernel[6] != 4 {
		return record{}, fmt.Errorf("its kernel does not fit its input, as in %s", convSyntax)
	}
	return record{
		geometry: Geometry{
			Operator: opConv2D, Batch: data[0], Channels: data[1] * block, Filters: kernel[0] * 16, Groups: 1,
			Size: [2]int(data[2:]), Kernel: [2]int(kernel[2:]), Stride: [2]int(stride), Dilation: undilated,
		},
		form: Form{DType: logDType, Layout: "NCHW" + strconv.Itoa(block) + "c", block: block},
	}, nil
}

func logDense(data, weight []int) (record, error) {
	if 4*weight[1] != data[1] || weight[2] != 128 || weight[3] != 4 {
		return record{}, fmt.Errorf("its weights do not fit its input, as in %s", denseSyntax)
	}
	return record{
		geometry: Geometry{Operator: opDense, Batch: data[0], Channels: data[1], Filters: weight[0] * 128},
		form:     Form{DType: logDType, Layout: denseLayout, block: 4},
	}, nil
}

func parseTuning(text string) (*Result, error) {
	fields := strings.Split(text, ",")
	for i := range fields {
		fields[i] = strings.TrimSpace(fields[i])
	}
	schedule, err := strconv.ParseUint(fields[0], 10, 63)
	if err != nil {
		return nil, fmt.Errorf("%.30q is not a schedule's index", fields[0])
	} else if len(fields) == 1 {
		return nil, errors.New("it is cut short: no timing follows the schedule's index")
	}
	result := &Result{Schedule: int(schedule), Timings: []float64{}, text: strings.Join(fields, ", ")}
	for _, field := range fields[1:] {
		timing, err := strconv.ParseFloat(field, 64)
		if err != nil || timing < 0 || math.IsNaN(timing) || math.IsInf(timing, 0) {
			return nil, fmt.Errorf("%.30q is not a timing", field)
		}
		result.Timings = append(result.Timings, timing)
	}
	return result, nil
}

// logShape writes g with its channels in blocks of block, or if that is 0 of the widest that fits.
func logShape(g Geometry, block int) (string, error) {
	filters := 128
	if g.Operator == opConv2D {
		if err := g.checkPlain(); err != nil {
			return "", err
		}
		filters = 16
	}
	var misfits []string
	if g.Channels%4 != 0 {
		misfits = append(misfits, fmt.Sprintf("its %d channels are not a multiple of 4", g.Channels))
	}
	if g.Filters%filters != 0 {
		misfits = append(misfits, fmt.Sprintf("its %d filters are not a multiple of %d", g.Filters, filters))
	}
	if misfits != nil {
		return "", errors.New(strings.Join(misfits, ", and "))
	} else if g.Operator == opDense {
		return fmt.Sprintf("(%d, %d) (%d, %d, 128, 4) dense", g.Batch, g.Channels, g.Filters/128, g.Channels/4), nil
	}
	if blocks := []int{16, 12, 8, 4}; block == 0 {
		block = blocks[slices.IndexFunc(blocks, func(block int) bool { return g.Channels%block == 0 })]
	}
	return fmt.Sprintf("(%d, %d, %d, %d, %d) (%d, %d, %d, %d, %d, 16, 4) (%d, %d)",
		g.Batch, g.Channels/block, g.Size[0], g.Size[1], block,
		g.Filters/16, g.Channels/block, g.Kernel[0], g.Kernel[1], block/4, g.Stride[0], g.Stride[1]), nil
}

// logPath returns what follows a shape to name its model.
func logPath(o Occurrence) string {
	if o.Path != "" {
		return o.Path
	} else if tuningLike.MatchString(o.Model) || timingsLike.MatchString(o.Model) || strings.ContainsAny(o.Model[:1], "(),;#") {
		return "./" + o.Model // so that it reads back as a path
	}
	return o.Model
}

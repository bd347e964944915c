package workload

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Format is a notation for workloads, such as "shape log" or "AutoTVM log".
type Format string

// The formats that Import tells apart.
const (
	formatShapeLog   Format = "shape log"
	formatTuneLog    Format = "tune log"
	formatGPUTuneLog Format = "GPU tune log"
	formatAutoTVM    Format = "AutoTVM log"
	formatCK         Format = "CK entry"
)

const (
	maxLine      = 1 << 20
	maxJSON      = 64 << 20
	maxModelName = 255
)

// These are faults of a whole file, which no edit of one line cures.
var (
	errCarriageReturn = errors.New("it holds a carriage return: save the file with LF or CRLF line ends")
	errOldAutoTVM     = errors.New("it is older than AutoTVM's format 0.2: import a log of TVM 0.7 or later")
)

// record is one line of a log, or one shape of a CK entry.
type record struct {
	geometry   Geometry
	form       Form
	occurrence Occurrence
	result     *Result
}

// reader passes the records of one source to emit.
type reader struct {
	emit func(record)

	format  Format
	records int
	title   string
	// foreign counts, by task, the AutoTVM records that have no Geometry.
	foreign map[string]int
	// begun is the result of a GPU record whose second line is next.
	begun *Result
}

func decoded(r io.Reader) io.Reader {
	return transform.NewReader(r, textunicode.BOMOverride(transform.Nop))
}

var (
	// ckLike finds a JSON document, where a log would have one record a line.
	ckLike = regexp.MustCompile(`^\s*\{[^\n]*"(desc_dataset_files|dataset_files|tags)"|^[^{(]*\{[ \t\r]*\n`)
	// recordLike keeps a damaged first record from being read as a title.
	recordLike = regexp.MustCompile(`^\{|^\(\s*\d|\(\s*\d+\s*,\s*\d|"(input|config|result)"`)
)

// file reads a log or a meta.json. Errors start with name.
func (r *reader) file(name string, content io.Reader) error {
	text := bufio.NewReaderSize(decoded(content), 16<<10)
	head, err := text.Peek(text.Size())
	if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", name, err)
	}
	if ckLike.Match(head) {
		return r.ckEntry(name, text, nil)
	}
	lines, number := bufio.NewScanner(text), 1
	for lines.Buffer(nil, maxLine); lines.Scan(); number++ {
		// A failed read cuts the last line short, and is the cause to report.
		if err := r.line(lines.Text()); errors.Is(err, errCarriageReturn) || errors.Is(err, errOldAutoTVM) {
			return fmt.Errorf("%s:%d: %w", name, number, err)
		} else if err != nil && lines.Err() == nil {
			return fmt.Errorf("%s:%d: %w: correct the line, or put # before it", name, number, err)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("%s:%d: the line is longer than 1 MiB, so this is not a log of workloads", name, number)
	case err != nil:
		return fmt.Errorf("%s: %w", name, err)
	case r.begun != nil:
		return fmt.Errorf("%s:%d: %w: add that, or put # before its first", name, number-1, errHalfARecord)
	case r.format == "":
		return fmt.Errorf("%s holds no workloads: name a shape log, a tune log, an AutoTVM log or a CK dataset entry", name)
	}
	return nil
}

func (r *reader) line(line string) (err error) {
	// Joining files leaves their byte order marks inside.
	line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
	var found record
	var format Format
	switch {
	case strings.Contains(line, "\r"):
		return errCarriageReturn
	case line == "" || line[0] == '#':
		return nil
	case r.begun != nil:
		format = formatGPUTuneLog
		found, err = parseGPUSecond(line, r.begun)
		r.begun = nil
	case (r.format == "" || r.format == formatGPUTuneLog) && gpuFirstLine.MatchString(line):
		r.begun, err = parseGPUFirst(line)
		return err
	case line[0] != '(' && gpuSecondLine.MatchString(line):
		return errors.New("it lacks the line before it, " + gpuFirstSyntax)
	case r.format == "" && r.title == "" && !recordLike.MatchString(line):
		r.title = line
		return nil
	case line[0] == '{':
		format = formatAutoTVM
		found, err = parseAutoTVM(line)
	case line[0] == '(':
		found, format, err = parseLogLine(line)
	default:
		return fmt.Errorf("%.60q is neither a shape nor an AutoTVM record", line)
	}
	task, isForeign := errors.AsType[foreignTask](err)
	if err != nil && !isForeign {
		return err
	}
	if r.format = cmp.Or(r.format, format); format != r.format {
		return fmt.Errorf("it belongs in a %s, but the lines above make this a %s", format, r.format)
	}
	if !isForeign {
		return r.add(found)
	}
	if r.foreign == nil {
		r.foreign = map[string]int{}
	}
	r.foreign[string(task)]++
	return nil
}

func (r *reader) add(found record) error {
	err := found.geometry.check()
	if err == nil {
		r.records++
		r.emit(found)
	}
	return err
}

// modelName returns the name of the model at path, which is also a directory's name in the mount.
func modelName(path string) (string, error) {
	name := strings.TrimRight(path, `/\`)
	name = name[strings.LastIndexAny(name, `/\`)+1:]
	// The variant, not the name, says that a model is quantized.
	for longer := ""; name != longer; {
		longer, name = name, strings.TrimSpace(strings.TrimSuffix(strings.TrimSuffix(name, ".json"), "-quantized"))
	}
	switch {
	case !utf8.ValidString(path):
		return "", fmt.Errorf("the model %.60q is not UTF-8 text", path)
	case strings.ContainsFunc(path, unicode.IsControl):
		return "", fmt.Errorf("the model %.60q holds a tab or another control character", path)
	case name == "" || name == "." || name == ".." || len(name) > maxModelName:
		return "", fmt.Errorf("the model %.60q does not end in a name of 1 to %d bytes", path, maxModelName)
	}
	return name, nil
}

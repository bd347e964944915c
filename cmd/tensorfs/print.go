package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"tensorfs/store"
)

// printable escapes what a terminal would obey rather than show.
func printable(text string) string {
	var shown strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if strconv.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			shown.WriteRune(r)
		} else {
			shown.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return shown.String()
}

// say prints one line of a result.
func say(format string, args ...any) { fmt.Println(printable(fmt.Sprintf(format, args...))) }

func warn(message string) { fmt.Fprintln(os.Stderr, "tensorfs: "+printable(message)) }

func warnAll(prefix string, lists ...[]string) {
	for _, message := range slices.Concat(lists...) {
		warn(prefix + message)
	}
}

// warnError gives each of several joined errors its own line.
func warnError(err error) {
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok || !strings.Contains(err.Error(), "\n") || !strings.HasPrefix(err.Error(), joined.Unwrap()[0].Error()) {
		warn(err.Error())
		return
	}
	for _, err := range joined.Unwrap() {
		warnError(err)
	}
}

func printJSON(value any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// report prints a result as JSON if that was asked for, and otherwise calls human.
func (a *app) report(result any, human func()) error {
	if a.json {
		return printJSON(result)
	}
	human()
	return nil
}

// printJSONArray prints what printJSON would for a slice of the values, but holds only one at a time.
func printJSONArray[T any](values iter.Seq[T]) error {
	out, before, end := bufio.NewWriter(os.Stdout), "[\n  ", "[]\n"
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("  ", "  ")
	encoder.SetEscapeHTML(false)
	for value := range values {
		text.Reset()
		if err := encoder.Encode(value); err != nil {
			return err
		}
		fmt.Fprintf(out, "%s%s", before, bytes.TrimSpace(text.Bytes()))
		before, end = ",\n  ", "\n]\n"
	}
	fmt.Fprint(out, end)
	return out.Flush()
}

// alignedRows is how many rows a table holds to align them.
const alignedRows = 20_000

// table aligns rows until it is flushed.
type table struct {
	columns *tabwriter.Writer
	out     *bufio.Writer
	rows    *int
}

func newTable(headings ...any) table {
	out := bufio.NewWriter(os.Stdout)
	t := table{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), out, new(int)}
	if len(headings) > 0 {
		t.row(headings...)
	}
	return t
}

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = printable(fmt.Sprint(cell))
	}
	fmt.Fprintln(t.columns, strings.TrimRight(strings.Join(texts, "\t"), "\t"))
	if *t.rows++; *t.rows%alignedRows == 0 {
		t.flush()
	}
}

// flush, like Println, has nowhere to report an error to.
func (t table) flush() {
	_ = t.columns.Flush()
	_ = t.out.Flush()
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func count(n int, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, noun, "")
}

func percent(part, whole int64) string {
	return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(max(whole, 1)))
}

func when(t time.Time) string { return t.Format(time.DateTime) }

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// progress returns a bar for a terminal's stderr, and the function that takes it away.
func progress(verb string) (update store.Progress, finish func()) {
	if !isTerminal(os.Stderr) {
		return nil, func() {}
	}
	bar := progressbar.NewOptions64(1,
		progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(verb), progressbar.OptionFullWidth(),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond))
	return func(done, total int64) {
		// A full bar would stop for good, and one command may have several tasks.
		if bar.GetMax64() != total+1 {
			bar.Reset()
			bar.ChangeMax64(total + 1)
		}
		_ = bar.Set64(min(done, total))
	}, func() { _ = bar.Clear() }
}
